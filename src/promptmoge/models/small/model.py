"""Runs S on any sensor grid. It fills holes itself and follows the sensor, so it skips the fill, fit and gauge."""

from collections.abc import Collection
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.geometry.camera import TYPICAL, rescale, typical_phone
from promptmoge.geometry.surfaces import surface_normals, unproject
from promptmoge.models.contract import Batch, DepthModel, Options, Outputs
from promptmoge.models.precision import Precision, computing_in, exact_convolutions
from promptmoge.models.small.layers import compose
from promptmoge.models.small.network import SmallNetwork, can_split
from promptmoge.types.checks import LIDAR_APPS
from promptmoge.types.exceptions import InputError

_MOST_CELLS = 640 * 480  # time and memory follow the grid, and no phone measures more finely than this
_SPARSEST = 0.004  # the lowest share of cells with a reading that S is trained on
_FEWEST_CELLS = 64 * 48


class _Plan(NamedTuple):
    depth: Tensor
    confidence: Tensor
    split: bool
    sensor_grid: tuple[int, ...]


def _plan(size: tuple[int, ...], depth: Tensor, confidence: Tensor) -> _Plan:
    """The grid that S works on, for one frame's [1, 1, h, w] readings."""
    grid = depth.shape[2:]
    while True:  # a very large or nearly empty grid is halved, averaging the readings that come to share a cell
        valid = (depth > 0).float()
        if depth.numel() <= _MOST_CELLS and (depth.numel() <= _FEWEST_CELLS or valid.mean() >= _SPARSEST):
            break
        half = ((depth.shape[2] + 1) // 2, (depth.shape[3] + 1) // 2)
        cover = F.adaptive_avg_pool2d(valid, half).clamp(min=1e-6)
        depth, confidence = (F.adaptive_avg_pool2d(x * valid, half) / cover for x in (depth, confidence))
    # Splitting halves how far S sees, which costs more than it gains where it must move outlines or cross holes.
    sound = bool(valid.mean() >= 2 / 3 and (confidence[depth > 0] > 1.5).all())
    return _Plan(depth, confidence, sound and can_split(size, depth.shape[2:]), grid)


class SmallModel(SmallNetwork, DepthModel):
    def for_inference(self, device: torch.device, precision: Precision, cuda_kernels: bool = False) -> Self:
        self.precision = precision
        return self.to(device).eval().requires_grad_(False)

    def predict(self, batch: Batch, options: Options, wanted: Collection[str]) -> Outputs:
        if batch.depth is None or batch.confidence is None:
            raise InputError(f"model S needs LiDAR depth, and a Portrait photo's own is relative; {LIDAR_APPS}")
        device, size = next(self.parameters()).device, batch.image.shape[2:]
        camera = batch.intrinsics
        if camera is None:
            camera = torch.from_numpy(rescale(typical_phone(size), size, (1, 1))).float().repeat(len(batch.image), 1, 1)
        frames = zip(batch.depth.split(1), batch.confidence.float().split(1), strict=True)
        plans = [_plan(size, *frame) for frame in frames]
        maps = _maps(self, batch.image.to(device), plans, "uncertainty" in wanted or "sensor_err" in wanted)
        out, camera = {name: value[:, 0] for name, value in maps.items()}, camera.to(device)
        depth = out["depth"]
        in_pixels = camera * camera.new_tensor([[depth.shape[2]], [depth.shape[1]], [1]])
        makers = {
            "points": lambda: unproject(depth, in_pixels),
            "normal": lambda: surface_normals(depth, in_pixels),
            "mask": lambda: depth < torch.inf,
            "intrinsics": lambda: camera,
            "metric_fit": lambda: depth.new_tensor([1, 0]).repeat(len(depth), 1),
        }
        out |= {name: make() for name, make in makers.items() if name in wanted}
        return Outputs(out, TYPICAL, fitted=False)


def _maps(model: SmallModel, photo: Tensor, plans: list[_Plan], with_errors: bool) -> dict[str, Tensor]:
    # On a CPU a batch overflows the caches, and takes three times as long as its frames one by one.
    if len(plans) > 1 and (photo.is_cpu or len({(plan.depth.shape, plan.split) for plan in plans}) > 1):
        each = [_maps(model, one, [plan], with_errors) for one, plan in zip(photo.split(1), plans, strict=True)]
        return {name: torch.cat([maps[name] for maps in each]) for name in each[0]}
    depth, confidence = (
        torch.cat(maps).to(photo.device) for maps in ([p.depth for p in plans], [p.confidence for p in plans])
    )
    with computing_in(model.precision, photo.device), exact_convolutions(model.precision, photo.device):
        result = model.run(photo, depth, confidence, plans[0].split)
        errors = model.errors(result) if model.errors and with_errors else None
    maps = {"depth": compose(result.layers, photo).exp_()}
    if model.errors and errors:
        maps["uncertainty"] = model.errors.bound(errors, maps["depth"])
        maps["sensor_err"] = F.interpolate(errors.sensor.exp(), plans[0].sensor_grid, mode="bilinear")
    return maps
