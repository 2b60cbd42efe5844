"""The GPU's work as data: buffers, the refiner's int8 weights, and the order of dispatches of the kernels.

The kernels are written in `kernels/*.slang`. A dispatch lists a kernel's numbers, then its buffers.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from promptmoge.models.moge import int8
from promptmoge.models.moge.image_plane import image_plane
from promptmoge.models.moge.refiner import Refiner
from promptmoge.models.moge.sparse import SparseBlock, VoxelLayer
from promptmoge.models.moge.voxels import TAPS
from promptmoge.types.exceptions import InputError

# Kernels that do another's work with SIMD-group matrices, for the GPUs that have those.
WITH_MATRICES = {"multiply": "multiplyMatrices"}

# These repeat constants of the kernels.
_THREADS, _TILE_ROWS, _TILE_OUTPUTS = 256, 128, 32
_STORE, _ADD, _ACTIVATE_AND_PACK = range(3)
_HISTOGRAM_BINS, _MOMENTS = 4096, 5

_FIT_GROUPS = 32
_SOLVES = 5  # as in `trimmed_fit`
_UNUSED = "unused"  # bound where a kernel will not read
_MIN_BYTES = 16  # one float4, which is the least that such a binding may have
Dispatch = dict[str, Any]


def _step(layer: VoxelLayer) -> float:
    assert layer.input_range is not None
    return float(int8.step_size(layer.input_range.clip))


def _as_word(number: float) -> int:
    """A kernel's numbers are 32-bit words, so a float goes as its bits."""
    return struct.unpack("I", struct.pack("f", number))[0] if isinstance(number, float) else int(number)


class Recorder:
    """Collects dispatches, and sizes each buffer for its largest use."""

    def __init__(self) -> None:
        self.buffers = {_UNUSED: {"bytes": _MIN_BYTES}}  # with an "offset" if it is in the weights
        self.weights = bytearray()
        self.dispatches: list[Dispatch] = []

    def buffer(self, name: str, words: int) -> str:
        entry = self.buffers.setdefault(name, {"bytes": _MIN_BYTES})
        entry["bytes"] = max(entry["bytes"], 4 * words)
        return name

    def constant(self, *tensors: Tensor) -> str:
        name = f"weights{len(self.buffers)}"
        data = b"".join(x.detach().contiguous().numpy().tobytes() for x in tensors)
        self.buffers[name] = {"bytes": len(data), "offset": len(self.weights)}
        self.weights += data
        return name

    def run(self, kernel: str, threads: int, numbers: Sequence[float], *buffers: str, columns: int = 1) -> None:
        groups = [math.ceil(threads / _THREADS), columns]
        words = [_as_word(number) for number in numbers]
        self.dispatches.append({"kernel": kernel, "groups": groups, "numbers": words, "buffers": list(buffers)})

    def take(self) -> list[Dispatch]:
        taken, self.dispatches = self.dispatches, []
        return taken

    def fit(self, count: int) -> None:
        """The trimmed fit of the first `count` of `pairs`, into `fit`. Round 0 only finds the means."""
        pairs = self.buffer("pairs", 2 * count)
        fit, trim = self.buffer("fit", 8), self.buffer("trim", 2)
        moments = self.buffer("moments", _MOMENTS * _FIT_GROUPS)
        histogram = self.buffer("histogram", _HISTOGRAM_BINS)
        threads = _FIT_GROUPS * _THREADS
        for solve in range(1 + _SOLVES):
            if solve >= 2:  # a radix selection of the residual to trim at, in two passes
                for digit in range(2):
                    self.run("countResiduals", threads, [count, _FIT_GROUPS, digit], pairs, fit, trim, histogram)
                    self.run("pickBin", 1, [count, _FIT_GROUPS, digit], fit, histogram, trim)
            self.run("sumMoments", threads, [count, _FIT_GROUPS, solve], pairs, fit, trim, moments)
            self.run("solve", 1, [count, _FIT_GROUPS, solve], moments, fit)


class RefinerPrograms(Recorder):
    """Reads the buffers `encoded`, `points`, `mask`, `sensor` and `confidence`; writes `depth`, `fit` and `counts`."""

    def __init__(self, refiner: Refiner, grid: tuple[int, int], sensor: tuple[int, ...], aspect: float) -> None:
        super().__init__()
        self.refiner, self.sensor, self.aspect = refiner, sensor, aspect
        self.widths = refiner.config.widths
        self.top = len(self.widths) - 1  # the coarsest level
        if any(width % 4 for width in (*self.widths, refiner.token_in.weight.shape[1])):
            raise InputError("the kernels need a refiner whose widths are multiples of 4")
        self.sizes = [(grid[0] << level, grid[1] << level) for level in reversed(range(self.top + 1))]
        self.columns = [math.prod(size) for size in self.sizes]  # of voxels, one behind each pixel
        # Room for 4, 8, 16 and 32 voxels in the average column; rooms have under 3. `scan` reports an overflow.
        self.capacities = [self.columns[0] >> max(level - 1, 0) for level in range(self.top + 1)]
        self.buffer("counts", self.top + 2)  # the overflow's flag, then the voxels of each level: slot level + 1
        self.programs = {"begin": self._begin(), "refine": self._refine(), "finish": self._finish()}

    def _features(self, name: str, level: int, channels: int) -> str:
        return self.buffer(name, self.capacities[level] * channels)

    def _quantise(
        self, level: int, x: str, channels: int, layer: VoxelLayer, norm: nn.Module | None = None, half: int = 0
    ) -> None:
        """Packs `x` as the layer's input, or as the first or second `half` of it."""
        words, output_words = channels // 4, layer.weight.shape[-1] // 4
        strides = [channels, 1]  # of rows and of channels
        numbers = [level + 1, words, *strides, half * words, output_words, norm is not None, _step(layer)]
        factors = self.constant(*norm.parameters()) if norm else _UNUSED
        packed = self._features("packed", level, output_words)
        self.run("quantise", self.capacities[level], numbers, "counts", x, factors, packed)

    def _multiply(
        self, level: int, layer: VoxelLayer, source: str, result: str, ending: int | VoxelLayer, counts: str = "counts"
    ) -> None:
        """With a layer as its `ending`, the result is activated and packed for that layer."""
        matrix = layer.weight.flatten(1)  # [out, taps·in]
        outputs, words = len(matrix), layer.weight.shape[-1] // 4
        taps, neighbours = (TAPS, f"neighbours{level}") if layer.weight.ndim > 2 else (1, _UNUSED)
        steps = int8.weight_steps(matrix)
        weights = self.constant(int8.to_levels(matrix, steps).to(torch.int8))
        affine = self.constant(_step(layer) * steps[:, 0], layer.bias)
        if isinstance(ending, VoxelLayer):
            numbers = [level + 1, taps, words, outputs, _ACTIVATE_AND_PACK, _step(ending)]
            self._features(result, level, outputs // 4)
        else:
            numbers = [level + 1, taps, words, outputs, ending, 0]
            self._features(result, level, outputs)
        buffers = (counts, source, neighbours, weights, affine, result)
        threads = self.capacities[level] * _THREADS // _TILE_ROWS
        self.run("multiply", threads, numbers, *buffers, columns=math.ceil(outputs / _TILE_OUTPUTS))

    def _blocks(self, level: int, stage: nn.Module) -> None:
        for block in stage.children():
            assert isinstance(block, SparseBlock)
            self._quantise(level, f"x{level}", self.widths[level], block.first, block.norm)
            self._multiply(level, block.first, "packed", "hidden", block.second)
            self._multiply(level, block.second, "hidden", f"x{level}", _ADD)

    def _gather(self, level: int, indices: str, source: str, result: str, add: bool) -> None:
        width = self.widths[level]
        self._features(result, level, width)
        self.run("gatherRows", self.capacities[level], [level + 1, width // 4, add], "counts", indices, source, result)

    def _level(self, level: int) -> list[str]:
        starts = self.buffer(f"starts{level}", self.columns[level] + 1)
        return [starts, self._features(f"bins{level}", level, 1), self._features(f"pixels{level}", level, 1)]

    def _voxels(self) -> None:
        lift = [self.columns[0], float(self.refiner.config.bins_per_unit)]
        self.run("lowestBin", 1, lift, "points", self.buffer("lowest", 1))
        self.run("lift", self.columns[0], lift, "points", "lowest", *self._level(0), "counts")
        for level in range(1, self.top + 1):
            finer_starts, finer_bins, _ = self._level(level - 1)
            buffers = [finer_starts, finer_bins, *self._level(level)]
            buffers.append(self._features(f"parents{level - 1}", level - 1, 1))
            self.run("merge", self.columns[level], [*self.sizes[level], False], *buffers)  # counts
            self.run("scan", 1, [self.columns[level], self.capacities[level], level], f"starts{level}", "counts")
            self.run("merge", self.columns[level], [*self.sizes[level], True], *buffers)  # writes
        for level in range(self.top + 1):
            neighbours = self._features(f"neighbours{level}", level, TAPS)
            self.run("findNeighbours", self.capacities[level], self.sizes[level], *self._level(level), neighbours)

    def _begin(self) -> list[Dispatch]:
        """What the image tells each token, which is the same for every step."""
        layer, tokens = self.refiner.token_in, self.columns[-1]
        words = layer.weight.shape[1] // 4
        counts = self.constant(torch.full((self.top + 2,), tokens, dtype=torch.int32))
        encoded, packed = self.buffer("encoded", 4 * words * tokens), self.buffer("packed", words * tokens)
        strides = [1, tokens]  # of rows and of channels: Core ML gives it channel by channel
        numbers = [0, words, *strides, 0, words, False, _step(layer)]
        self.run("quantise", tokens, numbers, counts, encoded, _UNUSED, packed)
        self._multiply(self.top, layer, packed, "tokens", _STORE, counts)
        return self.take()

    def _embed(self) -> None:
        refiner = self.refiner
        assert refiner.sensor_in is not None
        pixels, cells = self.columns[0], math.prod(self.sensor)
        grids = [*self.sizes[0], *self.sensor]
        readings = [self.buffer("points", 3 * pixels), self.buffer("sensor", cells), self.buffer("confidence", cells)]
        self.run("pairOnMap", pixels, grids, *readings, "pairs")
        self.fit(pixels)
        bias = refiner.point_in.bias + refiner.sensor_in.bias
        weights = self.constant(torch.cat([refiner.point_in.weight, refiner.sensor_in.weight, bias[:, None]], 1))
        numbers = [*grids, self.widths[0], float(refiner.config.weight_floor)]
        self.run("embed", pixels, numbers, *readings, "fit", weights, self._features("x0", 0, self.widths[0]))

    def _fuse(self) -> None:
        first, _, second = self.refiner.fuse
        top, width = self.top, self.widths[-1]
        assert isinstance(first, VoxelLayer) and isinstance(second, VoxelLayer) and self.refiner.uv_in is not None
        uv = image_plane(self.sizes[-1], self.aspect, torch.device("cpu"))
        positions = uv @ self.refiner.uv_in.weight.flatten(1).T  # [R, C, width]
        self._gather(top, f"pixels{top}", "tokens", "scratch", add=False)
        self._gather(top, f"pixels{top}", self.constant(positions), "scratch", add=True)
        for half, x in enumerate((f"x{top}", "scratch")):
            self._quantise(top, x, width, first, half=half)
        self._multiply(top, first, "packed", "hidden", second)
        self._multiply(top, second, "hidden", f"x{top}", _STORE)

    def _refine(self) -> list[Dispatch]:
        refiner = self.refiner
        self._embed()
        self._voxels()
        self._blocks(0, refiner.down_stages[0])
        for level, down in enumerate(refiner.downs, 1):
            assert isinstance(down, VoxelLayer)
            words = self.widths[level - 1] // 4
            numbers = [level + 1, self.sizes[level][1], words, _step(down)]
            finer = [f"{name}{level - 1}" for name in ("starts", "parents", "x")]
            packed = self._features("packed", level, words)
            self.run("pool", self.capacities[level], numbers, "counts", f"pixels{level}", *finer, packed)
            self._multiply(level, down, packed, f"x{level}", _STORE)
            self._blocks(level, refiner.down_stages[level])
        self._fuse()
        self._blocks(self.top, refiner.bottleneck)
        for level, up, stage in zip(reversed(range(self.top)), refiner.ups, refiner.up_stages, strict=True):
            assert isinstance(up, VoxelLayer)
            self._quantise(level + 1, f"x{level + 1}", self.widths[level + 1], up)
            self._multiply(level + 1, up, "packed", "scratch", _STORE)
            self._gather(level, f"parents{level}", "scratch", f"x{level}", add=True)
            self._blocks(level, stage)
        pixels = self.columns[0]
        self.run("readOut", pixels, [pixels, self.widths[0]], "x0", self.constant(*refiner.out.parameters()), "points")
        return self.take()

    def _finish(self) -> list[Dispatch]:
        pixels, cells = self.columns[0], self.sensor[0] * self.sensor[1]
        maps = ["points", self.buffer("mask", pixels)]
        self.run("pairOnSensor", cells, [*self.sizes[0], *self.sensor], *maps, "sensor", "confidence", "pairs")
        self.fit(cells)
        self.run("toMetres", pixels, [pixels], *maps, "fit", self.buffer("depth", pixels))
        return self.take()
