"""S's head. It proposes two layers, compares them with the sensor as the report's refiner does, and corrects them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.small import cues
from promptmoge.models.small.blocks import Block, Conv, stack
from promptmoge.models.small.layers import Layers, compose

_MOVES = cues.MOVES + 1  # the fill's smoothed depth is one more


class Outliner(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.propose = Conv(width, 2 * _MOVES + 7, 1, gain=0)
        self.review_in, self.review = Conv(8, width, gain=0.5), Block(width)
        self.correct = Conv(width, 2 * _MOVES + 7 + 2, 1, gain=0)

    def forward(
        self, x: Tensor, guide: Tensor, colour: cues.Colour, filled: Tensor, readings: Tensor, moves: Tensor
    ) -> Layers:
        """`filled` is on the working grid, `x` and `moves` on twice that, and `guide` on four times.

        `readings` holds log depth and validity on the sensor's own grid.
        """
        start = cues.double(filled, x)
        proposal = self.propose(x)
        with torch.no_grad():
            draft = compose(_layers(proposal.float().contiguous(), start, moves, colour), guide)
            measured, valid = readings.split(1, 1)
            cell = draft.shape[-1] // valid.shape[-1]
            missed = valid * (measured - F.avg_pool2d(draft.exp(), cell).log())
            missed_here, missed_nearby = (F.interpolate(missed, x.shape[-2:], mode=m) for m in ("nearest", "bilinear"))
            span = moves[:, :1] + cues.FLAT
            changes = torch.cat([4 * missed_here, 4 * missed_nearby, F.pixel_unshuffle(draft, 2) - start], 1)
            misses = torch.cat([missed_here, missed_nearby], 1)
            review_cues = stack((4 * changes / span).clamp(-4, 4), misses / (misses.abs() + cues.FLAT))
        correction = self.correct(self.review(self.review_in(review_cues).add_(x)))
        controls = (correction[:, :-2] + proposal).float().contiguous()
        layers = _layers(controls, start, moves, colour)
        heed = correction[:, -2:].float()
        return layers._replace(
            middle=layers.middle + heed[:, :1] * missed_nearby, gap=layers.gap + heed[:, 1:] * missed_nearby
        )


def _layers(controls: Tensor, start: Tensor, moves: Tensor, colour: cues.Colour) -> Layers:
    """All-zero controls give `start` back."""
    shift, stretch, gains, outline = controls.split([_MOVES, _MOVES, 3, 4], 1)
    gains = 2 * gains / colour.contrast
    return Layers(
        middle=start + (shift * moves).sum(1, keepdim=True) / 2,
        gap=moves[:, :1] + (stretch * moves).sum(1, keepdim=True),
        colour_rule=torch.cat([gains / 255, -(gains * colour.mean).sum(1, keepdim=True)], 1),
        outline=4 * F.pixel_shuffle(outline, 2),
    )
