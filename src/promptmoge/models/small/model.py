"""Runs S on any sensor grid. It fills holes itself and follows the sensor, so it skips the fill, fit and gauge."""

from collections.abc import Collection
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.geometry.camera import TYPICAL, rescale, typical_phone
from promptmoge.geometry.surfaces import surface_normals, unproject
from promptmoge.models.contract import Batch, DepthModel, Options, Outputs
from promptmoge.models.precision import Precision, computing_in, exact_convolutions
from promptmoge.models.small.network import SmallNetwork, guide_of
from promptmoge.models.small.preparation import Prompt, prepare
from promptmoge.models.small.registration import register
from promptmoge.models.small.resampling import halve
from promptmoge.types.checks import LIDAR_APPS
from promptmoge.types.exceptions import InputError

Maps = dict[str, Tensor]


def _intrinsics(batch: Batch) -> Tensor:
    """[B, 3, 3] normalised; a typical phone's if the batch has none."""
    if batch.intrinsics is not None:
        return batch.intrinsics
    size = batch.image.shape[2:]
    typical = rescale(typical_phone(size), size, (1, 1))
    return torch.from_numpy(typical).float().repeat(len(batch.image), 1, 1)


def _geometry(depth: Tensor, intrinsics: Tensor, wanted: Collection[str]) -> Maps:
    """The `wanted` outputs that follow from [B, H, W] depth."""
    height, width = depth.shape[1:]
    in_pixels = intrinsics * intrinsics.new_tensor([[width], [height], [1]])
    maps = {"intrinsics": intrinsics, "metric_fit": depth.new_tensor([1, 0]).repeat(len(depth), 1)}
    if "points" in wanted:
        maps["points"] = unproject(depth, in_pixels)
    if "normal" in wanted:
        maps["normal"] = surface_normals(depth, in_pixels)
    if "mask" in wanted:
        maps["mask"] = depth < torch.inf
    return maps


class SmallModel(SmallNetwork, DepthModel):
    def for_inference(self, device: torch.device, precision: Precision, cuda_kernels: bool = False) -> Self:
        self.precision = precision
        return self.to(device).eval().requires_grad_(False)

    def predict(self, batch: Batch, options: Options, wanted: Collection[str]) -> Outputs:
        if batch.depth is None or batch.confidence is None:
            raise InputError(f"model S needs LiDAR depth, and a Portrait photo's own is relative; {LIDAR_APPS}")
        device = self.split_marker.device
        photos, sensor_grid = batch.image.to(device), batch.depth.shape[2:]
        frames = zip(batch.depth.split(1), batch.confidence.float().split(1), strict=True)
        prompts = [prepare(photos.shape[2:], depth, confidence) for depth, confidence in frames]

        # On a CPU a batch overflows the caches, and takes three times as long as its frames one by one.
        is_uniform = len({(prompt.depth.shape, prompt.split) for prompt in prompts}) == 1
        if len(prompts) == 1 or (is_uniform and not photos.is_cpu):
            maps = self._maps(photos, prompts, sensor_grid, wanted)
        else:
            pairs = zip(photos.split(1), prompts, strict=True)
            each = [self._maps(photo, [prompt], sensor_grid, wanted) for photo, prompt in pairs]
            maps = {name: torch.cat([frame[name] for frame in each]) for name in each[0]}
        maps |= _geometry(maps["depth"], _intrinsics(batch).to(device), wanted)
        return Outputs(maps, TYPICAL, fitted=False)

    def _maps(
        self, photos: Tensor, prompts: list[Prompt], sensor_grid: tuple[int, ...], wanted: Collection[str]
    ) -> Maps:
        """Depth and its errors, each [B, ·, ·], for frames that share a working grid."""
        device = photos.device
        readings = torch.cat([prompt.depth for prompt in prompts]).to(device)
        confidence = torch.cat([prompt.confidence for prompt in prompts]).to(device)
        guide = guide_of(photos, readings.shape[2:], prompts[0].split)
        readings, confidence = register(readings, confidence, halve(halve(guide) if prompts[0].split else guide) / 255)
        wants_errors = "uncertainty" in wanted or "sensor_err" in wanted
        with computing_in(self.precision, device), exact_convolutions(self.precision, device):
            result = self.run(guide, readings, confidence)
            errors = self.errors(result) if self.errors and wants_errors else None
        maps = {"depth": result.depth(photos)}
        if self.errors and errors:
            maps["uncertainty"] = self.errors.bound(errors, maps["depth"])
            maps["sensor_err"] = F.interpolate(errors.sensor.exp(), sensor_grid, mode="bilinear")
        return {name: values[:, 0] for name, values in maps.items()}
