"""Slides the sensor's map onto the photo when it is plainly out of place, as when the two streams are out of step.

The network moves edges by a cell or so, but that alone would leave every slope at the wrong depth. The offset is the
peak of the cross-correlation of depth edges with the photo's edges. Sliding a sound sensor spoils every pixel, while
leaving a displaced one spoils few, so every doubt keeps it where it is.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.models.small.resampling import halve
from promptmoge.models.small.stencils import blur, dilate, gradient, local_mean

Shift = tuple[int, int]  # cells down and across, from each cell to its reading
NO_SHIFT = (0, 0)

_REACH = 4  # cells
_DEPTH_GAIN, _COLOUR_GAIN = 15.0, 6.0  # an edge counts in full from a step of 13 % in depth, or a third in colour
_DEPTH_FLOOR, _COLOUR_FLOOR = 0.1, 0.08  # of the strength around an edge, so that noise on a bare wall stays small
_MAX_MATCH_IN_PLACE = 0.62  # as a share of the best offset's match
_MIN_MATCH = 0.002  # a best match below this is the rounding of a smooth surface, not its edges
_MIN_Z_SCORE = 4.0  # by which the frame's tiles must prefer the offset, so that no single edge decides
_MIN_CONFIRMING_Z_SCORE = 3.0  # likewise for each check of that offset
_PEAK_RADIUS, _MAX_SECOND_PEAK = 2, 0.8  # beyond that many cells, no offset may match this share as well
_TILE = 8  # cells
_MAX_GAP = 4  # cells across a hole that may hide an outline


def _structure_tensor(x: Tensor, gain: float) -> Tensor:
    """[1, 3, h, w]: an edge's doubled angle, which ignores its polarity, in two channels; then its strength."""
    across, down = gradient(x).mul_(gain).clamp_(-2, 2).chunk(2, 1)
    xx, yy, xy = ((a * b).sum(1, keepdim=True) for a, b in ((across, across), (down, down), (across, down)))
    return torch.cat([xx - yy, 2 * xy, xx + yy], 1)


def _salient_edges(tensor: Tensor, known: Tensor, floor: float) -> Tensor:
    """Edges against their known surroundings, so that ramps, busy textures and the rims of holes do not count."""
    edges = known * tensor / (tensor[:, 2:] + 1e-3).sqrt()
    around = local_mean(edges) / local_mean(known).clamp(min=0.01)
    return known * (edges - around) / (around[:, 2:] + floor)


def _without_thin_parts(log_depth: Tensor) -> Tensor:
    """A morphological closing and opening, which remove whatever is narrower than the search.

    A thin bar's shadow, or the next bar of a railing, looks like the bar itself somewhere else. A wide object hides
    most of a shadow that lies so near, and what is left begins at the object's own edge.
    """
    side = _REACH + 1
    closed = -dilate(-dilate(log_depth, side), side)
    return dilate(-dilate(-closed, side), side)


def _with_gaps_bridged(depth: Tensor) -> Tensor:
    """Narrow holes filled from their far side.

    Many sensors blank their outlines. The edges that are left are then mostly creases, which can fit a wrong offset.
    """
    return depth.where(depth > 0, dilate(depth, _MAX_GAP + 1))


def _log_and_known(depth: Tensor) -> tuple[Tensor, Tensor]:
    """Log depth, and 1 where a cell and its neighbours all have readings."""
    return depth.clamp(min=1e-3).log(), (blur((depth > 0).float()) > 0.99).float()


def slide(x: Tensor, shift: Shift) -> Tensor:
    """[B, C, h, w] maps read at `shift` from each cell. The border is repeated."""
    if shift == NO_SHIFT:
        return x
    top, left = _REACH + shift[0], _REACH + shift[1]
    return F.pad(x, (_REACH,) * 4, mode="replicate")[..., top : top + x.shape[2], left : left + x.shape[3]]


def _cross_correlation(depth_edges: Tensor, photo_edges: Tensor) -> Tensor:
    """[2 _REACH + 1, 2 _REACH + 1] mean products, by the Fourier transform. The padding stops any wrapping round."""
    padded = F.pad(depth_edges, (_REACH,) * 4)
    size = padded.shape[2:]
    spectrum = (torch.fft.rfft2(padded) * torch.fft.rfft2(photo_edges, size).conj()).sum((0, 1))
    return torch.fft.irfft2(spectrum, size)[: 2 * _REACH + 1, : 2 * _REACH + 1] / depth_edges.numel()


def _z_score(gains: Tensor) -> float:
    tiles = F.avg_pool2d(gains, _TILE, ceil_mode=True)
    return float(tiles.mean() * tiles.numel() ** 0.5 / (tiles.square().mean().sqrt() + 1e-4))


def _clear_peak(log_depth: Tensor, known: Tensor, photo_edges: Tensor, min_z_score: float) -> Shift:
    """The offset at which the depth's edges match the photo's best, or zero if it is not clearly the best."""
    depth_edges = _salient_edges(_structure_tensor(log_depth, _DEPTH_GAIN), known, _DEPTH_FLOOR)
    matches = _cross_correlation(depth_edges, photo_edges)
    best, in_place = matches.max(), matches[_REACH, _REACH]
    if best < _MIN_MATCH or in_place > _MAX_MATCH_IN_PLACE * best:
        return NO_SHIFT
    row, column = divmod(int(matches.argmax()), len(matches))
    shift = (row - _REACH, column - _REACH)

    # The aperture problem: along parallel edges every offset matches, and a stripe beside each could pass for it.
    places = torch.arange(len(matches), device=matches.device)
    distance = torch.maximum((places[:, None] - row).abs(), (places - column).abs())
    if matches[distance > _PEAK_RADIUS].max() > _MAX_SECOND_PEAK * best:
        return NO_SHIFT
    gains = ((slide(depth_edges, shift) - depth_edges) * photo_edges).sum(1, keepdim=True)
    return shift if _z_score(gains) > min_z_score else NO_SHIFT


def find_shift(depth: Tensor, picture: Tensor) -> Shift:
    """For one frame's [1, 1, h, w] metres, and its [1, 3, 2h, 2w] photo in 0–1. Zero, unless the evidence is clear."""
    if min(depth.shape[2:]) < 2 * _TILE:
        return NO_SHIFT
    log_depth, known = _log_and_known(depth)
    photo_tensor = halve(_structure_tensor(picture, _COLOUR_GAIN))
    photo_edges = _salient_edges(photo_tensor, torch.ones_like(known), _COLOUR_FLOOR)
    shift = _clear_peak(log_depth, known, photo_edges, _MIN_Z_SCORE)
    if shift == NO_SHIFT:
        return NO_SHIFT
    # Thin parts locate the peak best, but the wide ones must bear it out, and so must the outlines that holes hide.
    for witness in ((_without_thin_parts(log_depth), known), _log_and_known(_with_gaps_bridged(depth))):
        confirmed = _clear_peak(*witness, photo_edges, _MIN_CONFIRMING_Z_SCORE)
        disagreement = max(abs(shift[0] - confirmed[0]), abs(shift[1] - confirmed[1]))
        if confirmed == NO_SHIFT or disagreement > 1:
            return NO_SHIFT
    return shift
