"""Runs S on any sensor grid. It fills holes itself and follows the sensor, so it skips the fill, fit and gauge."""

from collections.abc import Collection
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.geometry.camera import TYPICAL, rescale, typical_phone
from promptmoge.geometry.normals import smooth_normals
from promptmoge.geometry.surfaces import unproject
from promptmoge.models.contract import Batch, DepthModel, Options, Outputs
from promptmoge.models.precision import Precision, computing_in, exact_convolutions
from promptmoge.models.small.network import SmallNetwork, guide_of
from promptmoge.models.small.preparation import Prompt, prepare
from promptmoge.models.small.registration import find_shift, slide
from promptmoge.models.small.resampling import halve
from promptmoge.models.small.uncertainty import estimate_as_measured
from promptmoge.types.checks import LIDAR_APPS
from promptmoge.types.exceptions import InputError

Maps = dict[str, Tensor]
# Normals are smoothed on the sensor's grid, within these widths. A finer one is noisy, and a coarser one loses shape.
_MIN_NORMAL_CELLS, _MAX_NORMAL_CELLS = 128, 320


def _intrinsics(batch: Batch) -> Tensor:
    """[B, 3, 3] normalised; a typical phone's if the batch has none."""
    if batch.intrinsics is not None:
        return batch.intrinsics
    size = batch.image.shape[2:]
    typical = rescale(typical_phone(size), size, (1, 1))
    return torch.from_numpy(typical).float().repeat(len(batch.image), 1, 1)


def _geometry(depth: Tensor, intrinsics: Tensor, cell_pixels: int, wanted: Collection[str]) -> Maps:
    """The `wanted` outputs that follow from [B, H, W] depth."""
    height, width = depth.shape[1:]
    in_pixels = intrinsics * intrinsics.new_tensor([[width], [height], [1]])
    maps = {"intrinsics": intrinsics, "metric_fit": depth.new_tensor([1, 0]).repeat(len(depth), 1)}
    if "points" in wanted:
        maps["points"] = unproject(depth, in_pixels)
    if "normal" in wanted:
        maps["normal"] = smooth_normals(depth, in_pixels, cell_pixels)
    if "mask" in wanted:
        maps["mask"] = depth < torch.inf
    return maps


def _registered(depth: Tensor, confidence: Tensor, guide: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The [B, 1, h, w] readings slid onto the photo, and each frame's slide as [B, 2] cells down and across."""
    while guide.shape[3] > 2 * depth.shape[3]:
        guide = halve(guide)
    shifts = [find_shift(frame, picture / 255) for frame, picture in zip(depth.split(1), guide.split(1), strict=True)]
    frames = zip(torch.cat([depth, confidence], 1).split(1), shifts, strict=True)
    depth, confidence = torch.cat([slide(maps, shift) for maps, shift in frames]).split(1, 1)
    return depth, confidence, depth.new_tensor(shifts)


class SmallModel(SmallNetwork, DepthModel):
    def for_inference(self, device: torch.device, precision: Precision, cuda_kernels: bool = False) -> Self:
        self.precision = precision
        return self.to(device).eval().requires_grad_(False)

    def predict(self, batch: Batch, options: Options, wanted: Collection[str]) -> Outputs:
        if batch.depth is None or batch.confidence is None:
            raise InputError(f"model S needs LiDAR depth, and a Portrait photo's own is relative; {LIDAR_APPS}")
        photo_size, sensor_grid = batch.image.shape[2:], batch.depth.shape[2:]
        frames = zip(batch.image.split(1), batch.depth.split(1), batch.confidence.split(1), strict=True)
        prompts = [prepare(self.config, *frame) for frame in frames]
        with_errors = self.errors is not None and ("uncertainty" in wanted or "sensor_err" in wanted)

        device = self.split_marker.device
        photos = batch.image.to(device)
        # On a CPU a batch overflows the caches, and takes three times as long as its frames one by one.
        kinds = {(prompt.depth.shape, prompt.split, prompt.exact is None) for prompt in prompts}
        if len(prompts) == 1 or (len(kinds) == 1 and not photos.is_cpu):
            maps = self._maps(photos, prompts, sensor_grid, with_errors)
        else:
            pairs = zip(photos.split(1), prompts, strict=True)
            each = [self._maps(photo, [prompt], sensor_grid, with_errors) for photo, prompt in pairs]
            maps = {name: torch.cat([frame[name] for frame in each]) for name in each[0]}

        normal_cells = min(max(sensor_grid[1], _MIN_NORMAL_CELLS), _MAX_NORMAL_CELLS)
        maps |= _geometry(maps["depth"], _intrinsics(batch).to(device), round(photo_size[1] / normal_cells), wanted)
        return Outputs(maps, TYPICAL, fitted=False)

    def _maps(self, photos: Tensor, prompts: list[Prompt], sensor_grid: tuple[int, ...], with_errors: bool) -> Maps:
        """Depth, its errors and the sensor's slide, for frames that were prepared alike."""
        device = photos.device
        readings = torch.cat([prompt.depth for prompt in prompts]).to(device)
        confidence = torch.cat([prompt.confidence for prompt in prompts]).to(device)
        exact_frames = [prompt.exact for prompt in prompts if prompt.exact is not None]
        exact = torch.cat(exact_frames).to(device) if exact_frames else None
        shifts = readings.new_zeros(len(prompts), 2)

        if exact is not None and exact.all():  # nothing is left for the network to do
            depth = exact
            errors = estimate_as_measured(readings, sensor_grid) if with_errors else None
        else:
            guide = guide_of(photos, readings.shape[2:], prompts[0].split)
            if exact is None:
                readings, confidence, shifts = _registered(readings, confidence, guide)
            with computing_in(self.precision, device), exact_convolutions(self.precision, device):
                result = self.run(guide, readings, confidence)
                errors = self.errors.estimate(result, sensor_grid) if self.errors and with_errors else None
            depth = result.depth(photos)
            if exact is not None:
                depth = exact.where(exact > 0, depth)

        cell_size = shifts.new_tensor(sensor_grid) / shifts.new_tensor(readings.shape[2:])  # if the grid was halved
        maps = {"depth": depth[:, 0], "sensor_shift": shifts * cell_size}
        if errors:
            maps["uncertainty"] = errors.uncertainty(depth)[:, 0]
            maps["sensor_err"] = F.interpolate(errors.sensor, sensor_grid, mode="bilinear")[:, 0]
        return maps
