"""Everything that is compared enters here, as a function from a photo and readings to depth."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from promptmoge.evaluation.cases import nearest
from promptmoge.extras import needs_extra
from promptmoge.inference.pipeline import infer
from promptmoge.models.attachment.prompt import nearest_fill
from promptmoge.models.contract import DepthModel
from promptmoge.simulation.sensor import Reading
from promptmoge.types.calibration import CalibrationTable, calibrate
from promptmoge.types.checks import check_depth
from promptmoge.types.exceptions import CheckpointError
from promptmoge.types.prediction import Prediction

PROMPTDA = {
    "promptda": "depth-anything/prompt-depth-anything-vitl-hf",
    "promptda-s": "depth-anything/prompt-depth-anything-vits-hf",
}
_PROMPTDA_SIDE, _PATCH = 1008, 14  # its native longer side, and its ViT's patch
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Request(NamedTuple):
    image: np.ndarray  # [H, W, 3] uint8
    sensor: Reading  # uncalibrated
    size: tuple[int, ...]  # the grid that will be scored
    table: CalibrationTable | None = None
    gauge_degree: int | None = None  # for a scale-free predictor; None leaves it with the photo alone

    def filled(self) -> Reading:
        """The calibrated readings, with every gap given the nearest one."""
        depth = check_depth(self.sensor.depth)
        if self.table:
            depth = calibrate(depth, self.table)
        return Reading(*nearest_fill(depth, self.sensor.confidence))


class Estimate(NamedTuple):
    depth: np.ndarray  # metres on any grid; 0 where there is none
    uncertainty: np.ndarray | None = None  # metres, on the same grid

    @staticmethod
    def of(prediction: Prediction) -> "Estimate":
        names = (name for name in Estimate._fields if name in prediction)
        return Estimate(*(prediction[name].nan_to_num(posinf=0).cpu().numpy() for name in names))


class Predictor(NamedTuple):
    run: Callable[[Request], Estimate]
    usual_stage: str  # how its users attach it to the sensor
    scale_free: bool = False  # whether it runs the attachment's fit and gauge itself, and can do with no sensor


def _nearest_sensor(request: Request) -> Estimate:
    return Estimate(nearest(request.filled().depth, request.size))


def _interpolated_sensor(request: Request) -> Estimate:
    return Estimate(cv2.resize(request.filled().depth, request.size[::-1], interpolation=cv2.INTER_LINEAR))


BASELINES = {"sensor": Predictor(_nearest_sensor, "raw"), "interpolation": Predictor(_interpolated_sensor, "table")}


def of_model(model: DepthModel, tokens: int = 1200, steps: int = 1, fill: bool = True) -> Predictor:
    """The public `infer`, whose options are the attachment's stages."""

    def run(request: Request) -> Estimate:
        photo_alone = model.scale_free and request.gauge_degree is None
        prediction = infer(
            model,
            request.image,
            lidar_depth=None if photo_alone else request.sensor.depth,
            lidar_conf=None if photo_alone else request.sensor.confidence,
            refine_steps=steps,
            num_tokens=tokens,
            gauge_poly=request.gauge_degree or 0,
            fill=fill,
            calibration_lut=request.table,
            outputs=Estimate._fields,
        )
        return Estimate.of(prediction)

    return Predictor(run, "att" if model.scale_free else "table", model.scale_free)


def of_promptda(network: torch.nn.Module) -> Predictor:
    """A `transformers` PromptDepthAnythingForDepthEstimation, at its native 756×1008."""

    @torch.no_grad()
    def run(request: Request) -> Estimate:
        device = next(network.parameters()).device
        shrink = _PROMPTDA_SIDE / max(request.image.shape)
        size = [_PATCH * max(1, round(side * shrink / _PATCH)) for side in request.image.shape[:2]]
        photo = torch.from_numpy(request.image).to(device).permute(2, 0, 1)[None] / 255  # [1, 3, H, W]
        photo = F.interpolate(photo, size, mode="bilinear", antialias=True)
        mean, deviation = photo.new_tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION])[..., None, None]  # [3, 1, 1]
        prompt = torch.from_numpy(request.filled().depth).to(device)[None, None]  # [1, 1, h, w]
        output = network(pixel_values=(photo - mean) / deviation, prompt_depth=prompt)
        return Estimate(output.predicted_depth[0].cpu().numpy())

    return Predictor(run, "raw")


def load_promptda(source: str, device: torch.device) -> Predictor:
    """`source` is a key of `PROMPTDA`, or a folder in the `transformers` format."""
    with needs_extra("research"):
        from transformers import PromptDepthAnythingForDepthEstimation
    source = PROMPTDA.get(source.lower(), source)
    try:
        network: torch.nn.Module = PromptDepthAnythingForDepthEstimation.from_pretrained(source, use_safetensors=True)
    except OSError as error:
        raise CheckpointError(f"could not load PromptDA from {source}; download it and give its folder") from error
    return of_promptda(network.to(device).eval())
