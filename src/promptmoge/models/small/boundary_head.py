"""S's head. It proposes two layers, compares them with the sensor as the report's refiner does, and corrects them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.small import cues
from promptmoge.models.small.blocks import Block, Conv, planes, stack
from promptmoge.models.small.layers import Layers, compose
from promptmoge.models.small.resampling import halve, resize

_MOVES = cues.MOVES + 1  # the fill's smoothed depth is one more
_CONTROLS = 2 * _MOVES + 8


class Evidence(NamedTuple):
    """What the layers are built from, on twice the working grid."""

    start: Tensor  # the filled sensor's log depth
    moves: Tensor
    colour: cues.Colour
    side_gains: Tensor


class Outliner(nn.Module):
    def __init__(self, width: int, review_width: int) -> None:
        super().__init__()
        self.propose = Conv(width, _CONTROLS, 1, gain=0)
        self.review_in, self.review = Conv(8, width, gain=0.5), Block(width, review_width)
        self.sides_in = Conv(cues.SIDE_CUES, width, 1, gain=0.5)
        self.correct = Conv(width, _CONTROLS + 3, 1, gain=0)

    def forward(self, x: Tensor, guide: Tensor, evidence: Evidence, readings: Tensor) -> tuple[Layers, Tensor]:
        """The layers and the features that gave them. `x` is on twice the working grid, and `guide` on four times.

        `readings` holds valid log depth and validity on the sensor's own grid.
        """
        proposal = planes(self.propose(x))
        with torch.no_grad():
            draft = compose(_layers(proposal, evidence), guide)
            measured, valid = readings.split(1, 1)
            pooled = draft.exp()
            while pooled.shape[3] > valid.shape[3]:
                pooled = halve(pooled)
            missed = measured - valid * pooled.log()
            missed_here, missed_nearby = F.interpolate(missed, x.shape[2:]), resize(missed, x.shape[2:])
            span, draft = evidence.moves[:, :1] + cues.FLAT, F.pixel_unshuffle(draft, 2)
            changes = torch.cat([4 * missed_here, 4 * missed_nearby, draft - evidence.start], 1)
            misses = torch.cat([missed_here, missed_nearby], 1)
            review_cues = stack((4 * changes / span).clamp(-4, 4), misses / (misses.abs() + cues.FLAT))
            sides = cues.sides(draft.mean(1, keepdim=True), span, evidence.colour)
        x = self.review(self.review_in(review_cues).add_(self.sides_in(stack(sides.cues))).add_(x))
        correction, shift, stretch, follow = planes(self.correct(x)).split([_CONTROLS, 1, 1, 1], 1)
        layers = _layers(correction + proposal, evidence, follow * sides.gains)
        middle, gap = layers.middle + shift * missed_nearby, layers.gap + stretch * missed_nearby
        return layers._replace(middle=middle, gap=gap), x


def _layers(controls: Tensor, evidence: Evidence, more_gains: Tensor | float = 0.0) -> Layers:
    """All-zero controls give the start back."""
    start, moves, colour, side_gains = evidence
    shift, stretch, gains, outline, follow = controls.split([_MOVES, _MOVES, 3, 4, 1], 1)
    gains = 2 * (gains / colour.contrast + follow * side_gains + more_gains)
    return Layers(
        middle=start + (shift * moves).sum(1, keepdim=True) / 2,
        gap=moves[:, :1] + (stretch * moves).sum(1, keepdim=True),
        colour_rule=torch.cat([gains / 255, -(gains * colour.mean).sum(1, keepdim=True)], 1),
        outline=4 * F.pixel_shuffle(outline, 2),
    )
