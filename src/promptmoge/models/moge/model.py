"""From the network's scale-free maps to a camera and geometry in metres, at the image's size."""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.geometry.surfaces import unit_normals, unproject
from promptmoge.models.attachment.attach import attach
from promptmoge.models.attachment.prompt import nearest_fill
from promptmoge.models.contract import Batch, DepthModel, Options, Outputs
from promptmoge.models.moge.focal import recover_camera
from promptmoge.models.moge.network import Maps, MogeNetwork, relative_sensor_error
from promptmoge.models.precision import Precision, exact_convolutions
from promptmoge.types.exceptions import InputError

_MAX_TOKENS = 10_000  # the published range ends at 3,600
_MAX_RESOLUTION_LEVEL = 9


def filled(depth: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
    """`nearest_fill` on each frame of two [B, 1, h, w] maps."""
    frames = [nearest_fill(*maps) for maps in zip(depth[:, 0].numpy(), confidence[:, 0].numpy(), strict=True)]
    depths, confidences = zip(*frames, strict=True)
    return torch.from_numpy(np.stack(depths))[:, None], torch.from_numpy(np.stack(confidences))[:, None]


def _as_readings(depth: Tensor, confidence: Tensor | None, image: Tensor) -> tuple[Tensor, Tensor]:
    """Two float [B, 1, h, w] maps on the image's device. With no confidence, every reading is confident."""
    sensor = torch.as_tensor(depth).to(image).reshape(len(image), 1, *depth.shape[-2:])
    if confidence is None:
        return sensor, torch.full_like(sensor, 2)
    return sensor, torch.as_tensor(confidence).to(sensor).reshape(sensor.shape)


def _camera_with(fov_x: float, aspect: float) -> Tensor:
    """Normalised [3, 3] intrinsics with square pixels and a centred principal point."""
    focal = 0.5 / math.tan(math.radians(fov_x) / 2)
    return torch.tensor([[focal, 0, 0.5], [0, focal * aspect, 0.5], [0, 0, 1]])


class _Lifting(NamedTuple):
    """What turns any refinement step's log depth into geometry at the image's size."""

    maps: Maps
    visible: Tensor  # [B, 1, H, W]
    readings: tuple[Tensor, Tensor] | None  # with None, the network's own guess sets the scale
    intrinsics: Tensor | None  # [B, 3, 3] normalised
    gauge_degree: int
    apply_mask: bool

    def _in_metres(self, relative: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 1, H, W] depth and mask, and the [B, 2] scale and shift."""
        if self.readings is None:
            scale = self.maps["metric_scale"]
            depth = relative * scale.view(-1, 1, 1, 1)
            return depth, self.visible & (depth > 0), torch.stack([scale, torch.zeros_like(scale)], 1)
        attached = attach(relative, self.visible, *self.readings, self.gauge_degree)
        return attached.depth, attached.mask, torch.stack([attached.fit.scale, attached.fit.shift], 1)

    def geometry(self, log_depth: Tensor) -> Maps:
        height, width = self.visible.shape[-2:]
        point_map = torch.cat([self.maps["points"][:, :2], log_depth], 1)
        camera, shift = recover_camera(point_map, self.visible, self.intrinsics)
        relative = F.interpolate(log_depth, (height, width), mode="bilinear").exp_().add_(shift.view(-1, 1, 1, 1))
        depth, mask, fit = self._in_metres(relative)
        depth, mask = depth[:, 0], mask[:, 0]
        hidden = ~mask if self.apply_mask else None
        points = unproject(depth, camera * camera.new_tensor([[width], [height], [1]]), hidden)
        if hidden is not None:
            depth.masked_fill_(hidden, torch.inf)
        return {"depth": depth, "points": points, "mask": mask, "intrinsics": camera, "metric_fit": fit}


class MogeModel(MogeNetwork, DepthModel):
    scale_free = True

    def for_inference(self, device: torch.device, precision: Precision, cuda_kernels: bool = False) -> Self:
        # On demand: only this path uses PyTorch's private operations.
        from promptmoge.models.moge.fast import accelerate

        accelerate(self, device, precision, cuda_kernels)
        return self

    def predict(self, batch: Batch, options: Options, wanted: Collection[str]) -> Outputs:
        depth, confidence = batch.depth, batch.confidence
        if depth is not None and confidence is not None and options.fill:
            depth, confidence = filled(depth, confidence)
        tensors = self.infer(
            batch.image.to(self.encoder.image_mean.device).float().div_(255),
            depth,
            confidence,
            num_tokens=options.num_tokens,
            refine_steps=options.refine_steps,
            gauge_poly=options.gauge_poly,
            intrinsics=batch.intrinsics,
        )
        return Outputs(tensors, "estimated", fitted=depth is not None)

    def _error_bound(self, log_expected: Tensor, depth: Tensor) -> Tensor:
        """[B, H, W] metres that the error stays within on 90 % of pixels; at most the depth itself."""
        slope, offset = self.error_calibration
        relative = (slope * log_expected + offset).clamp(max=0).exp()
        return F.interpolate(relative, depth.shape[1:], mode="bilinear")[:, 0] * depth

    @torch.no_grad()
    def infer(
        self,
        image: Tensor,
        lidar_depth: Tensor | None = None,
        lidar_conf: Tensor | None = None,
        *,
        num_tokens: int | None = None,
        resolution_level: int = 9,
        refine_steps: int = 3,
        gauge_poly: int = 0,
        fov_x: float | None = None,
        intrinsics: Tensor | None = None,
        apply_mask: bool = True,
        return_per_step: bool = False,
        use_prompt: bool = True,
        metric_from: Literal["lidar", "cls"] = "lidar",
    ) -> dict[str, Tensor]:
        """The published model's own method, with its defaults. `promptmoge.infer` also checks, fills and calibrates.

        `image` is [3, H, W] or [B, 3, H, W] in 0–1. `intrinsics` are normalised; they, or else `fov_x` in
        degrees, replace the estimated camera. With no sensor, or with `metric_from="cls"`, scale is a guess.
        """
        batched = image.ndim == 4
        image = (image if batched else image[None]).to(self.encoder.image_mean.device, torch.float32)
        height, width = image.shape[-2:]
        readings = None if lidar_depth is None else _as_readings(lidar_depth, lidar_conf, image)
        if num_tokens is None:
            fewest, most = self.config.token_range
            num_tokens = int(fewest + resolution_level / _MAX_RESOLUTION_LEVEL * (most - fewest))
        if not 1 <= num_tokens <= _MAX_TOKENS or refine_steps < 0:
            raise InputError(f"num_tokens must be from 1 to {_MAX_TOKENS}, and refine_steps at least 0")
        if intrinsics is None and fov_x is not None:
            intrinsics = _camera_with(fov_x, width / height)
        if intrinsics is not None:
            intrinsics = intrinsics.to(image).expand(len(image), 3, 3)

        with exact_convolutions(self.precision, image.device):
            tokens = self.usual_tokens(num_tokens)
            maps = self(image, *(readings or ()), num_tokens=tokens, refine_steps=refine_steps, use_prompt=use_prompt)

        visible = F.interpolate(maps["mask"], (height, width), mode="bilinear") > 0
        anchor = None if metric_from == "cls" else readings
        lifting = _Lifting(maps, visible, anchor, intrinsics, gauge_poly, apply_mask)
        log_depths = maps["log_depth"] if return_per_step else maps["log_depth"][:, -1:]
        steps = [lifting.geometry(log_depth) for log_depth in log_depths.split(1, 1)]
        out = dict(steps[-1])
        normal = F.interpolate(maps["normal"], (height, width), mode="bilinear")
        out["normal"] = unit_normals(normal, out["mask"] if apply_mask else None)
        if "sensor_error" in maps:
            out["sensor_err"] = relative_sensor_error(maps["sensor_error"][:, 0])
        if "model_error" in maps and anchor is not None:
            out["uncertainty"] = self._error_bound(maps["model_error"], out["depth"])
        if return_per_step:
            for name in ("depth", "points"):
                out[f"{name}_per_step"] = torch.stack([step[name] for step in steps], 1)
        return out if batched else {name: value[0] for name, value in out.items()}
