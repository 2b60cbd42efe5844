"""Core ML exports: S as one package, and A and B as the report's stages with the refiner for Metal."""

import shutil
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from promptmoge.device.manifest import Reference, require_agreement, write_manifest
from promptmoge.device.programs import RefinerPrograms
from promptmoge.device.small_graph import SmallGraph, expected_of
from promptmoge.device.split import Stage, split_stages
from promptmoge.extras import needs_extra
from promptmoge.models.attachment.attach import attach
from promptmoge.models.attachment.prompt import nearest_fill, prompt_channels
from promptmoge.models.moge.folding import fold
from promptmoge.models.moge.image_plane import image_plane
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.vit import PATCH
from promptmoge.models.small.model import SmallModel
from promptmoge.types.exceptions import InputError

with needs_extra("device"):
    import coremltools

    from promptmoge.device.interpreter import Interpreter

WEIGHTS_FILE = "refiner.bin"
_METAL = Path(__file__).parent / "metal"
_TOLERANCE = 0.002
_LARGEST_VALUE = 65504 / 4  # other frames must have room too
Tensors = dict[str, Tensor]
# What the converter lacks, or would do in a way that does not suit the Neural Engine.
_REWRITES: dict[Any, Any] = {
    torch.ops.aten.alias.default: torch.clone,
    torch.ops.aten.addcmul.default: lambda x, a, b: x + a * b,
    torch.ops.aten.where.ScalarOther: lambda test, x, other: torch.where(test, x, x.new_full((1,), other)),
    torch.ops.aten.lerp.Tensor: lambda a, b, share: a + share * (b - a),
}


def _save_package(stage: Stage, inputs: list[Tensor], path: Path) -> None:
    program = torch.export.export(stage.module.eval(), tuple(inputs)).run_decompositions(_REWRITES)
    features = [
        coremltools.ImageType(name, tuple(x.shape))
        if name == "image"
        else coremltools.TensorType(name, tuple(x.shape), np.float16)
        for name, x in zip(stage.inputs, inputs, strict=True)
    ]
    with redirect_stderr(StringIO()):  # four progress bars for each package
        coremltools.convert(
            program,
            inputs=features,
            outputs=[coremltools.TensorType(name, dtype=np.float16) for name in stage.outputs],
            minimum_deployment_target=coremltools.target.iOS18,
            compute_precision=coremltools.precision.FLOAT16,
            skip_model_load=True,
        ).save(str(path))


def convert_stages(stages: list[Stage], tensors: Tensors, folder: Path) -> dict[str, Any]:
    """Saves each stage and runs what was saved, so `tensors` ends as a device would have it."""
    interpreter, listed = Interpreter(), []
    for stage in tqdm(stages, "converting", unit="package", leave=False):
        package = folder / f"{stage.name}.mlpackage"
        _save_package(stage, [tensors[name].contiguous() for name in stage.inputs], package)
        tensors |= interpreter.run(package, tensors)
        if not interpreter.peak <= _LARGEST_VALUE:
            raise InputError(f"{stage.name} reaches {interpreter.peak:.0f}, too near float16's limit")
        listed.append(
            {name: value for name, value in stage._asdict().items() if name != "module"} | {"package": package.name}
        )
    shapes = {name: tuple(x.shape) for name, x in tensors.items() if name != "image"}
    return {
        "stages": listed,
        "tensors": shapes,
        "checked": {"peak": interpreter.peak, "gflops": interpreter.flops / 1e9},
    }


def _batched(image: np.ndarray, *maps: np.ndarray) -> list[Tensor]:
    return [
        torch.from_numpy(image).permute(2, 0, 1)[None].float(),
        *(torch.from_numpy(x)[None, None].float() for x in maps),
    ]


def _finish(
    folder: Path, frame: Reference, depth: np.ndarray, expected: np.ndarray, entries: dict[str, Any]
) -> dict[str, Any]:
    entries["checked"]["difference"] = require_agreement(
        depth, expected, _TOLERANCE, "in float16, the saved packages' depth"
    )
    return write_manifest(folder, frame, expected, 2 * _TOLERANCE, **entries)  # the report's devices differ by 0.17 %


def export_small(model: SmallModel, frame: Reference, folder: Path) -> dict[str, Any]:
    graph, tensors = SmallGraph(model), dict(zip(frame._fields, _batched(*frame), strict=True))
    entries = convert_stages([Stage("S", "S", "neural_engine", graph, list(tensors), graph.outputs)], tensors, folder)
    return _finish(folder, frame, tensors["depth"][0, 0].numpy(), expected_of(model, frame), entries)


def refined_depth(model: MogeModel, maps: Tensors, sensor: Tensor, confidence: Tensor) -> np.ndarray:
    """The twin of the GPU's programs: one step and stage 2, on the map's own grid, with 0 where there is no surface."""
    log_depth = maps["points"][:, 2:]
    relative = (log_depth + model.correction(maps, log_depth, (sensor, confidence))).exp()
    attached = attach(relative, maps["mask"] > 0, sensor, confidence, 0)
    return (attached.depth * attached.mask)[0, 0].numpy()


def export_split(model: MogeModel, frame: Reference, folder: Path) -> dict[str, Any]:
    """The frame's photo has the encoder's own size."""
    image, sensor, confidence = _batched(frame.image, *nearest_fill(frame.lidar_depth, frame.lidar_conf))
    grid, aspect = (image.shape[2] // PATCH, image.shape[3] // PATCH), image.shape[3] / image.shape[2]
    for name in set(model.heads) - {"points", "mask"}:
        del model.heads[name]
    prompt = prompt_channels(sensor, confidence)
    expected = refined_depth(model, model.decode(image / 255, prompt, grid[0] * grid[1]), sensor, confidence)

    fold(model)
    tensors = {
        "image": image,
        **dict(zip(("stem_prompt", "pyramid_prompt"), model.resize_prompt(prompt, grid), strict=True)),
    }
    entries = convert_stages(split_stages(model, grid, aspect), tensors, folder)
    tokens = model.refiner.tokens(tensors["encoded"], image_plane(grid, aspect, image.device).permute(2, 0, 1)[None])
    depth = refined_depth(model, tensors | {"tokens": tokens}, sensor, confidence)

    gpu = RefinerPrograms(model.refiner, grid, frame.lidar_depth.shape, aspect)
    (folder / WEIGHTS_FILE).write_bytes(gpu.weights)
    shutil.copytree(_METAL, folder / "metal")
    entries["gpu"] = {"weights": WEIGHTS_FILE, "kernels": "metal", "buffers": gpu.buffers, **gpu.programs}
    return _finish(folder, frame, depth, expected, entries)
