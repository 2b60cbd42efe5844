"""From the network's scale-free maps to a camera and geometry in metres, at the image's size."""

import math
from collections.abc import Collection
from typing import Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from promptmoge.geometry.surfaces import unit_normals, unproject
from promptmoge.models.attachment.attach import attach
from promptmoge.models.attachment.prompt import nearest_fill
from promptmoge.models.contract import Batch, DepthModel, Options, Outputs
from promptmoge.models.moge.focal import recover_camera
from promptmoge.models.moge.network import MogeNetwork
from promptmoge.models.precision import Precision, exact_convolutions
from promptmoge.types.exceptions import InputError

_MOST_TOKENS = 10_000  # the published range ends at 3,600


def _filled(depth: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
    """`nearest_fill` on each frame of two [B, 1, h, w] maps."""
    frames = [nearest_fill(*maps) for maps in zip(depth[:, 0].numpy(), confidence[:, 0].numpy(), strict=True)]
    depths, confidences = zip(*frames, strict=True)
    return torch.from_numpy(np.stack(depths))[:, None], torch.from_numpy(np.stack(confidences))[:, None]


class MogeModel(MogeNetwork, DepthModel):
    scale_free = True

    def for_inference(self, device: torch.device, precision: Precision, cuda_kernels: bool = False) -> Self:
        from promptmoge.models.moge.fast import (
            accelerate,  # on demand: only this path uses PyTorch's private operations
        )

        accelerate(self, device, precision, cuda_kernels)
        return self

    def predict(self, batch: Batch, options: Options, wanted: Collection[str]) -> Outputs:
        depth, confidence = batch.depth, batch.confidence
        if depth is not None and confidence is not None and options.fill:
            depth, confidence = _filled(depth, confidence)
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
        batched, device = image.ndim == 4, self.encoder.image_mean.device
        image = (image if batched else image[None]).to(device, torch.float32)
        size, sensor, confidence = image.shape[-2:], None, None
        if lidar_depth is not None:
            sensor = (
                torch.as_tensor(lidar_depth).to(device, torch.float32).reshape(len(image), 1, *lidar_depth.shape[-2:])
            )
            levels = torch.full_like(sensor, 2) if lidar_conf is None else torch.as_tensor(lidar_conf)
            confidence = levels.to(sensor).reshape(sensor.shape)
        fewest, most = self.config.token_range
        num_tokens = int(fewest + resolution_level / 9 * (most - fewest)) if num_tokens is None else num_tokens
        if not 1 <= num_tokens <= _MOST_TOKENS or refine_steps < 0:
            raise InputError(f"num_tokens must be from 1 to {_MOST_TOKENS}, and refine_steps at least 0")
        if intrinsics is None and fov_x is not None:
            focal = 0.5 / math.tan(math.radians(fov_x) / 2)
            intrinsics = torch.tensor([[focal, 0, 0.5], [0, focal * size[1] / size[0], 0.5], [0, 0, 1]])
        if intrinsics is not None:
            intrinsics = intrinsics.to(image).expand(len(image), 3, 3)

        with exact_convolutions(self.precision, device):
            maps = self(
                image,
                sensor,
                confidence,
                num_tokens=self.usual_tokens(num_tokens),
                refine_steps=refine_steps,
                use_prompt=use_prompt,
            )
        visible = F.interpolate(maps["mask"], size, mode="bilinear") > 0

        def geometry(log_depth: Tensor) -> dict[str, Tensor]:
            camera, shift = recover_camera(torch.cat([maps["points"][:, :2], log_depth], 1), visible, intrinsics)
            relative = F.interpolate(log_depth, size, mode="bilinear").exp_().add_(shift.view(-1, 1, 1, 1))
            if sensor is None or confidence is None or metric_from == "cls":
                depth = relative * maps["metric_scale"].view(-1, 1, 1, 1)
                mask, fit = visible & (depth > 0), F.pad(maps["metric_scale"][:, None], (0, 1))
            else:
                depth, mask, (scale, offset, _), _ = attach(relative, visible, sensor, confidence, gauge_poly)
                fit = torch.stack([scale, offset], 1)
            depth, mask = depth[:, 0], mask[:, 0]
            hidden = ~mask if apply_mask else None
            points = unproject(depth, camera * image.new_tensor([[size[1]], [size[0]], [1]]), hidden)
            depth = depth if hidden is None else depth.masked_fill_(hidden, torch.inf)
            return {"depth": depth, "points": points, "mask": mask, "intrinsics": camera, "metric_fit": fit}

        steps = [geometry(step) for step in maps["log_depth"].split(1, 1)[0 if return_per_step else -1 :]]
        normal = F.interpolate(maps["normal"], size, mode="bilinear")
        out = steps[-1] | {"normal": unit_normals(normal, steps[-1]["mask"] if apply_mask else None)}
        if "sensor_error" in maps:
            out["sensor_err"] = 0.5 * maps["sensor_error"][:, 0].sigmoid()
        if return_per_step:
            out |= {f"{name}_per_step": torch.stack([step[name] for step in steps], 1) for name in ("depth", "points")}
        return out if batched else {name: value[0] for name, value in out.items()}
