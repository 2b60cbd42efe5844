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
from promptmoge.models.moge.model import MogeModel
from promptmoge.simulation.sensor import Reading
from promptmoge.types.checks import check_depth
from promptmoge.types.exceptions import CheckpointError

PROMPTDA = {
    "promptda": "depth-anything/prompt-depth-anything-vitl-hf",
    "promptda-s": "depth-anything/prompt-depth-anything-vits-hf",
}
_PROMPTDA_SIDE = 1008


class Estimate(NamedTuple):
    depth: np.ndarray  # on any grid; 0 where there is none
    uncertainty: np.ndarray | None = None


class Predictor(NamedTuple):
    """`run` takes the photo, the readings and the size that will be scored."""

    run: Callable[[np.ndarray, Reading, tuple[int, ...]], Estimate]
    usual_stage: str  # how its users attach it to the sensor
    image_only: "Predictor | None" = None


def _filled(reading: Reading) -> np.ndarray:
    return nearest_fill(check_depth(reading.depth), reading.confidence)[0]


BASELINES = {
    "sensor": Predictor(lambda _, reading, size: Estimate(nearest(_filled(reading), size)), "raw"),
    "interpolation": Predictor(lambda _, reading, size: Estimate(cv2.resize(_filled(reading), size[::-1])), "table"),
}


def of_model(model: DepthModel, tokens: int = 1200, steps: int = 1) -> Predictor:
    def follow_sensor(image: np.ndarray, reading: Reading, _: tuple[int, ...]) -> Estimate:
        out = infer(model, image, *reading, outputs=("depth", "uncertainty"))
        return Estimate(*(out[name].cpu().numpy() for name in Estimate._fields if name in out))

    if not isinstance(model, MogeModel):
        return Predictor(follow_sensor, "table")

    def unattached(image: np.ndarray, *maps: np.ndarray) -> Estimate:
        photo, readings = torch.from_numpy(image).permute(2, 0, 1) / 255, map(torch.from_numpy, maps)
        out = model.infer(photo, *readings, num_tokens=tokens, refine_steps=steps, metric_from="cls")
        return Estimate(out["depth"].nan_to_num(posinf=0).cpu().numpy())

    blind = Predictor(lambda image, *_: unattached(image), "att")
    return Predictor(lambda image, reading, _: unattached(image, *nearest_fill(*reading)), "att", blind)


def of_promptda(network: torch.nn.Module) -> Predictor:
    """A `transformers` PromptDepthAnythingForDepthEstimation, at its native 756×1008."""

    @torch.no_grad()
    def run(image: np.ndarray, reading: Reading, _: tuple[int, ...]) -> Estimate:
        device, shrink = next(network.parameters()).device, _PROMPTDA_SIDE / max(image.shape)
        photo = torch.from_numpy(image).to(device).permute(2, 0, 1)[None] / 255
        size = [14 * max(1, round(side * shrink / 14)) for side in image.shape[:2]]
        mean, deviation = photo.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        pixels = (F.interpolate(photo, size, mode="bilinear", antialias=True) - mean) / deviation
        prompt = torch.from_numpy(_filled(reading)).to(device)[None, None]
        return Estimate(network(pixel_values=pixels, prompt_depth=prompt).predicted_depth[0].cpu().numpy())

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
