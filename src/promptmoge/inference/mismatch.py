"""Whether a depth map shows the same view as its photo, judged by cross-correlating their edges.

A photo can lack a true outline, so only positive evidence refuses a frame: the depth, flipped or magnified, fits the
photo far better than as it is. Where the photo's edges merely fail to follow the depth's, the uncertainty is widened.
Flat depth, sparse readings and a bare photo hold no evidence either way. The thresholds lie between the scores of sound
and spoiled frames of ARKit and HoloLens scans, Middlebury scenes and rendered rooms.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from promptmoge.geometry.orientation import Orientation
from promptmoge.inference.outlines import depth_edges, grid_for, photo_edges
from promptmoge.types.exceptions import MismatchError

_MIN_GRID_SIDE = 16  # cells; a coarser sensor has no outlines to speak of
_SOUND_SHIFT = 4  # sensor cells by which a sound sensor may be out of place
_MIN_REACH = 3  # cells of the edge maps, for parallax between a fine sensor and its camera
_TILES = 4  # along the longer side
_ZOOMS = [1.05**step for step in range(-10, 11) if abs(step) > 1]  # fields of view up to 1.6 times wider or narrower

# How much there must be to judge by: cells on an edge, in lengths of the longer side. An edge is two cells wide.
_MIN_OUTLINES, _MIN_OUTLINES_TO_REFUSE, _MIN_PHOTO_EDGES = 1.0, 2.0, 1.0
_ON_OUTLINE, _ON_PHOTO_EDGE = 0.5, 0.25  # the sizes from which a cell counts
_MAX_PARALLEL = 0.9  # outlines that all run one way fit any stripe

# Agreement is the correlation at one shift for the whole frame, as a share of that at each tile's own best shift.
_PLAIN_AGREEMENT = 0.85  # above it, nothing else is tried
_CHANCE_AGREEMENT = 0.4  # unrelated pictures give about 0.25
_PARTIAL_AGREEMENT, _CLEAR_TILE_PEAK = 0.55, 4.1  # under the first, tiles with such peaks have moved apart
_WEAK_AGREEMENT, _CHANCE_PEAK = 0.6, 3.8  # under both, a few outlines have met edges by luck


class _Evidence(NamedTuple):
    """How well another way of laying the depth must fit."""

    peak: float  # standard deviations of the correlation over all shifts
    gain: float  # times the peak of the depth as it is


_TO_DOUBT, _TO_REFUSE = _Evidence(5.5, 1.6), _Evidence(8, 1.7)


def _sizes(edges: np.ndarray) -> np.ndarray:
    return np.hypot(edges[..., 0], edges[..., 1])


def _length(edges: np.ndarray, threshold: float) -> float:
    return np.count_nonzero(_sizes(edges) > threshold) / max(edges.shape)


def _within(correlation: np.ndarray, reach: int) -> float:
    """The highest value within `reach` of the centre."""
    row, column = (side // 2 for side in correlation.shape)
    return float(correlation[row - reach : row + reach + 1, column - reach : column + reach + 1].max())


def _peak(photo_spectrum: np.ndarray, outlines: np.ndarray, reach: int) -> float:
    """The best cross-correlation within `reach`, in standard deviations of that at all shifts."""
    product_spectrum = cv2.mulSpectrums(photo_spectrum, cv2.dft(outlines), 0, conjB=True)
    correlation = np.fft.fftshift(cv2.idft(product_spectrum)[..., 0])
    return _within(correlation, reach) / (float(correlation.std()) + 1e-6)


def _agreement(photo: np.ndarray, outlines: np.ndarray, reach: int) -> tuple[float, float]:
    """By block matching: the agreement, and the tiles' mean peak in standard deviations."""
    height, width = photo.shape[:2]
    tile = max(height, width) // _TILES
    search = max(reach + _SOUND_SHIFT, tile // 2)
    padded = cv2.copyMakeBorder(photo, search, search, search, search, cv2.BORDER_CONSTANT)
    matches = []
    for top, left in product(range(0, height, tile), range(0, width, tile)):
        window = padded[top : top + tile + 2 * search, left : left + tile + 2 * search]
        matches.append(cv2.matchTemplate(window, outlines[top : top + tile, left : left + tile], cv2.TM_CCORR))
    correlations = np.stack(matches)  # [tiles, 2 search + 1, 2 search + 1]
    best = float(correlations.max((1, 2)).sum()) + 1e-6
    return _within(correlations.sum(0), reach) / best, best / (float(correlations.std((1, 2)).sum()) + 1e-6)


def _turn_cause(turn: Orientation) -> str:
    if turn.transpose:
        return "is turned sideways" if turn.flip_rows != turn.flip_columns else "has its rows and columns exchanged"
    if turn.flip_rows and turn.flip_columns:
        return "is turned by 180°"
    return "is flipped top to bottom" if turn.flip_rows else "is mirrored left to right"


def _alternatives(outlines: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """The outlines laid in other ways, each with what its fitting would mean."""
    height, width = outlines.shape[:2]
    for flags in product((False, True), repeat=3):
        turn = Orientation(*flags)
        if any(turn) and turn.size((height, width)) == (height, width):
            signs = np.where([turn.transpose, turn.flip_rows != turn.flip_columns], np.float32(-1), np.float32(1))
            yield turn.map(outlines) * signs, f"{_turn_cause(turn)} compared with the photo"
    centre = (np.array([[width], [height]]) - 1) / 2
    for zoom in _ZOOMS:
        magnified = cv2.warpAffine(outlines, np.hstack([zoom * np.eye(2), (1 - zoom) * centre]), (width, height))
        cause = (
            f"shows a view about {max(zoom, 1 / zoom):.1f} times {'wider' if zoom > 1 else 'narrower'} than the photo"
        )
        yield magnified, f"{cause}, as from another lens; align it to the colour camera first"


def _is_varied(outlines: np.ndarray) -> bool:
    parallel = np.linalg.norm(outlines.sum((0, 1))) / _sizes(outlines).sum()
    return _length(outlines, _ON_OUTLINE) >= _MIN_OUTLINES_TO_REFUSE and parallel < _MAX_PARALLEL


def matches_photo(image: np.ndarray, depth: np.ndarray) -> bool | None:
    """None if there is too little to judge by. Raises `MismatchError` where the cause is plain."""
    grid = grid_for(depth.shape)
    if min(grid) < _MIN_GRID_SIDE:
        return None
    outlines = depth_edges(depth, grid)
    if _length(outlines, _ON_OUTLINE) < _MIN_OUTLINES:
        return None
    photo = photo_edges(image, grid)
    if _length(cv2.blur(photo, (3, 3)), _ON_PHOTO_EDGE) < _MIN_PHOTO_EDGES:  # the blur cancels noise, but no line
        return None

    reach = max(_MIN_REACH, math.ceil(_SOUND_SHIFT * grid[1] / depth.shape[1]) + 1)
    agreement, tile_peak = _agreement(photo, outlines, reach)
    if agreement >= _PLAIN_AGREEMENT:
        return True

    spectrum = cv2.dft(photo)
    own_peak = _peak(spectrum, outlines, reach)
    scored = ((_peak(spectrum, laid, _MIN_REACH), laid, cause) for laid, cause in _alternatives(outlines))
    other_peak, laid, cause = max(scored, key=lambda entry: entry[0])

    def fits_otherwise(evidence: _Evidence) -> bool:
        return other_peak >= max(evidence.peak, evidence.gain * own_peak)

    if fits_otherwise(_TO_REFUSE) and _is_varied(outlines):
        other_agreement, _ = _agreement(photo, laid, _MIN_REACH)
        if other_agreement > _PARTIAL_AGREEMENT:  # or it is a like view, such as another frame's, that fits in part
            raise MismatchError(f"the depth {cause}")
    moved_apart = agreement < _PARTIAL_AGREEMENT and tile_peak > _CLEAR_TILE_PEAK
    by_chance = agreement < _CHANCE_AGREEMENT or (agreement < _WEAK_AGREEMENT and own_peak < _CHANCE_PEAK)
    return not (by_chance or moved_apart or fits_otherwise(_TO_DOUBT))


def unplaced_bound(depth: Tensor, readings: np.ndarray) -> Tensor:
    """[H, W] metres: the bound if a pixel's true depth may be any of the frame's, but for the outer 2 % each way."""
    near, far = np.quantile(readings[readings > 0], (0.02, 0.98)).tolist()
    return torch.maximum(depth - near, far - depth)
