"""Takes depth that was saved after enlargement back to its sensor's grid.

Interpolation spreads each outline into a ramp, which a model would take for a measured surface. It also leaves a
periodic trace in the depth's differences, as in resampling forensics (Popescu and Farid, 2005). That trace proposes a
grid, which is accepted only if enlarging from it again reproduces the depth. So finely measured depth is never touched.
"""

import math
from typing import NamedTuple

import numpy as np

from promptmoge.inference.interpolation import NEAREST, SMOOTH, Enlargement, Kernel
from promptmoge.types.prediction import SensorMaps

_PHONE_SIDE = 256  # a grid no larger than ARKit's, under a larger photo, is taken for a sensor's own
_MIN_CELLS = 16
_FACTOR_BANDS = (1.8, 2.6, 4, 6.5, 11, math.inf)  # below the first, one mixed pixel can pass for an interpolated ramp
_PROPOSALS = 2  # in each band, since a lone outline is periodic at every low frequency
_DIFFERENCE_ORDERS = {"nearest": (1,), "bilinear": (2, 3), "bicubic": (3, 4)}  # those that peak between the pieces
_SAMPLED_LINES, _TESTED_LINES = 64, 8  # the second are those with the strongest outlines
_MAX_ROUGHNESS = 1.2  # energy of second over first differences: 2 at a step, 3 in noise, under 1 after interpolation
_MIN_STEPS = (3, 12)  # places along the two axes; fewer on a common grid may be an exact scene of flat blocks
_MAX_MISFIT = 0.2  # the residual, as a share of that on a grid half a cell aside
_MAX_RESIDUAL = 1.5e-3  # as a share of the depth: rounding to millimetres, at 0.25 m
_ROUNDING = 1e-6  # of float32, as a share of the depth
_SHORTLIST = 2  # proposals that are fitted in full, for each kernel
_ASPECT_TOLERANCE = 0.03  # between the two axes' factors
_BORDER_CELLS = 2  # libraries differ in how they treat these
_BLENDED_RIM = 0.8  # a hole's rim is below this share of the next pixel if its zeros were interpolated too
_EMPTY_CELL = 0.02  # share of the median depth, below which a recovered cell was such a zero


class _Fit(NamedTuple):
    misfit: float
    cells: int
    residual: float  # root mean square, as a share of the depth
    kernel: Kernel


def _sampled_lines(depth: np.ndarray) -> np.ndarray:
    stride = math.ceil(depth.shape[1] / _SAMPLED_LINES)
    return depth[:, stride // 2 :: stride]


def _has_blended_holes(depth: np.ndarray) -> bool:
    """Whether the sensor's zeros were interpolated as if they were depths."""
    lines = _sampled_lines(depth.T)
    hole, rim, inner = lines[:-2], lines[1:-1], lines[2:]
    at_rim = (hole == 0) & (rim > 0) & (inner > 0)
    return bool(at_rim.any() and np.median(rim[at_rim] / inner[at_rim]) < _BLENDED_RIM)


class _Lines:
    """Some lines along the depth's first axis, on which grids and kernels are tried. NaN marks a hole."""

    def __init__(self, depth: np.ndarray, blended_holes: bool) -> None:
        lines = _sampled_lines(depth)
        has_reading = lines > 0
        typical = lines.sum() / max(np.count_nonzero(has_reading), 1) + _ROUNDING
        self.pixels = len(depth)
        self.lines = np.where(has_reading | blended_holes, lines / typical, np.nan)  # [pixels, N]
        steps = np.diff(self.lines, axis=0)
        strengths = np.nansum(steps**2, axis=0)  # [N]
        self.strength = float(strengths.sum())
        self.tested = self.lines[:, np.argsort(strengths)[-_TESTED_LINES:]]
        self.step_places = np.count_nonzero((np.abs(steps) > 0).any(1))

    def _profile(self, order: int) -> np.ndarray:
        """[pixels - order]: the energy of the differences at each place."""
        return np.nansum(np.diff(self.lines, order, axis=0) ** 2, axis=1)

    def is_smooth(self) -> bool:
        return bool(0 < self._profile(2).sum() < _MAX_ROUGHNESS * self.strength)

    def is_blocky(self) -> bool:
        return bool(self.step_places <= self.pixels / _FACTOR_BANDS[0])

    def proposals(self, kernel: Kernel) -> set[int]:
        """The cell counts whose frequency, in the phase of the kernel's knots, is strongest in the differences."""
        counts = np.arange(_MIN_CELLS, int(self.pixels / _FACTOR_BANDS[0]) + 1)
        bands = np.digitize(self.pixels / counts, _FACTOR_BANDS)
        period = self.pixels - kernel.align_corners
        proposed = set()
        for order in _DIFFERENCE_ORDERS[kernel.name]:
            spectrum = np.fft.fft(self._profile(order), period)[counts - kernel.align_corners]
            first_place = kernel.to_cells(order / 2, counts, self.pixels)
            strengths = np.abs((spectrum * np.exp(-2j * np.pi * first_place)).real)
            for band in np.unique(bands):
                strongest = np.argsort(strengths[bands == band])[-_PROPOSALS:]
                proposed.update(counts[bands == band][strongest].tolist())
        return proposed

    def errors(self, kernel: Kernel, cells: int, phase: float = 0, quick: bool = False) -> np.ndarray:
        """[pixels, N] squared differences between the tested lines and their enlargement from this grid."""
        enlargement = Enlargement(kernel, cells, self.pixels, phase)
        values = enlargement.invert(self.tested[enlargement.centres], quick)
        border = math.ceil(_BORDER_CELLS * self.pixels / cells)
        return (enlargement.apply(values) - self.tested)[border:-border] ** 2

    def fit(self, kernel: Kernel, cells: int) -> _Fit:
        """A smooth surface fits any grid, so the residual is set against that of a grid that is surely wrong."""
        errors = [self.errors(kernel, cells, phase) for phase in (0, 0.5)]
        residual, aside = (math.sqrt(np.nansum(e) / e.size) + _ROUNDING for e in errors)
        limit = 2 * _ROUNDING if kernel in NEAREST else _MAX_RESIDUAL
        return _Fit(residual / aside if residual <= limit else math.inf, cells, residual, kernel)


def _possible_kernels(stronger: _Lines, weaker: _Lines) -> tuple[Kernel, ...]:
    """A quick look, which real and exact fine depth seldom pass."""
    fewer, more = sorted((stronger.step_places, weaker.step_places))
    blocky = stronger.is_blocky() and weaker.is_blocky() and fewer >= _MIN_STEPS[0] and more >= _MIN_STEPS[1]
    return (NEAREST if blocky else ()) + (SMOOTH if stronger.is_smooth() else ())


def _fit_first_axis(lines: _Lines, kernels: tuple[Kernel, ...]) -> _Fit | None:
    fits = []
    for kernel in kernels:
        # Finer grids fit anything better, so a quick error is weighted by the square of the cell count.
        screened = {n: np.nansum(lines.errors(kernel, n, quick=True)) * n**2 for n in lines.proposals(kernel)}
        fits += [lines.fit(kernel, cells) for cells in sorted(screened, key=screened.__getitem__)[:_SHORTLIST]]
    return min((fit for fit in fits if fit.misfit < _MAX_MISFIT), default=None)


def _fit_second_axis(lines: _Lines, first: _Fit, factor: float) -> _Fit | None:
    expected = lines.pixels / factor
    counts = range(math.floor(expected * (1 - _ASPECT_TOLERANCE)), math.ceil(expected * (1 + _ASPECT_TOLERANCE)) + 1)
    fits = {cells: lines.fit(first.kernel, cells) for cells in counts if cells > 2 * _BORDER_CELLS}
    if round(expected) not in fits:
        return None
    best, square = min(fits.values()), fits[round(expected)]
    if best.misfit < _MAX_MISFIT:
        return best
    # With no outline across this axis, any grid reproduces it as well as the first axis was reproduced.
    return square if square.residual <= first.residual else None


def _recovered(sensor: SensorMaps, kernel: Kernel, grid: tuple[int, int], blended_holes: bool) -> SensorMaps:
    down, across = (Enlargement(kernel, *sides) for sides in zip(grid, sensor.depth.shape, strict=True))
    centres = np.ix_(down.centres, across.centres)
    depth = sensor.depth[centres]
    if not blended_holes:
        depth = np.where(depth > 0, depth, np.nan)
    depth = across.invert(down.invert(depth).T).T
    has_reading = depth > _EMPTY_CELL * np.nanmedian(depth)
    return SensorMaps(np.ascontiguousarray(np.where(has_reading, depth, 0)), sensor.confidence[centres])


def undo_enlargement(sensor: SensorMaps, photo_size: tuple[int, ...]) -> tuple[SensorMaps, str | None]:
    """The maps on the sensor's own grid, and the name of the kernel; or the same maps and None."""
    size = sensor.depth.shape
    is_phone_grid = max(size) <= _PHONE_SIDE and max(size) < max(photo_size)
    if is_phone_grid or min(size) < _FACTOR_BANDS[0] * _MIN_CELLS:
        return sensor, None

    blended_holes = _has_blended_holes(sensor.depth)
    down, across = _Lines(sensor.depth, blended_holes), _Lines(sensor.depth.T, blended_holes)
    stronger, weaker = (down, across) if down.strength > across.strength else (across, down)
    first = _fit_first_axis(stronger, _possible_kernels(stronger, weaker))
    second = first and _fit_second_axis(weaker, first, stronger.pixels / first.cells)
    if first is None or second is None:
        return sensor, None
    grid = (first.cells, second.cells) if stronger is down else (second.cells, first.cells)
    return _recovered(sensor, first.kernel, grid, blended_holes), first.kernel.name
