"""Core ML exports: S as one package, and A and B as the report's stages with the refiner for Metal."""

import shutil
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from promptmoge.device.manifest import save_manifest
from promptmoge.device.programs import WITH_MATRICES, RefinerPrograms
from promptmoge.device.reference import Reference
from promptmoge.device.self_test import SelfTest, relative_difference
from promptmoge.device.small_graph import SmallGraph, expected_of
from promptmoge.device.split import MIN_INT8_WEIGHTS, Stage, round_engine_weights, split_stages
from promptmoge.extras import needs_extra
from promptmoge.models.attachment.attach import attach
from promptmoge.models.attachment.prompt import nearest_fill, prompt_channels
from promptmoge.models.moge.folding import fold
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.vit import PATCH
from promptmoge.models.small.model import SmallModel
from promptmoge.types.exceptions import InputError

with needs_extra("device"):
    import coremltools
    from coremltools.optimize.coreml import OpLinearQuantizerConfig, OptimizationConfig, linear_quantize_weights

    from promptmoge.device.interpreter import Interpreter

WEIGHTS_FILE = "refiner.bin"
_METAL = Path(__file__).parent / "metal"
_TOLERANCE = 0.002  # of the median relative difference that float16 may make
_DEVICE_TOLERANCE = 2 * _TOLERANCE  # the report's own devices differ from each other by 0.17 %
_MAX_INT8_COST = 0.005  # about the error of a phone's confident readings
_MAX_VALUE = torch.finfo(torch.float16).max / 4  # other frames must have room too
_WEIGHTED = ("conv", "conv_transpose", "linear")
Tensors = dict[str, Tensor]
# What the converter lacks, or would do in a way that does not suit the Neural Engine.
_REWRITES: dict[Any, Any] = {
    torch.ops.aten.alias.default: torch.clone,
    torch.ops.aten.addcmul.default: lambda x, a, b: x + a * b,
    torch.ops.aten.where.ScalarOther: lambda test, x, other: torch.where(test, x, x.new_full((1,), other)),
    torch.ops.aten.lerp.Tensor: lambda a, b, share: a + share * (b - a),
}


def _with_int8_weights(package: Any) -> Any:
    """Symmetric, with a scale for each output channel. Weights that were rounded so beforehand keep their values."""
    rounding = OpLinearQuantizerConfig(mode="linear_symmetric", dtype="int8", weight_threshold=MIN_INT8_WEIGHTS)
    # By name: by type, it would also round a convolution's constant input, such as the map of image coordinates.
    (block,) = package.get_spec().mlProgram.functions["main"].block_specializations.values()
    names = [layer.inputs["weight"].arguments[0].name for layer in block.operations if layer.type in _WEIGHTED]
    return linear_quantize_weights(package, OptimizationConfig(op_name_configs=dict.fromkeys(names, rounding)))


def _save_package(stage: Stage, inputs: list[Tensor], path: Path, int8_weights: bool) -> None:
    program = torch.export.export(stage.module.eval(), tuple(inputs)).run_decompositions(_REWRITES)
    features = [
        coremltools.ImageType(name, tuple(x.shape))
        if name == "image"
        else coremltools.TensorType(name, tuple(x.shape), np.float16)
        for name, x in zip(stage.inputs, inputs, strict=True)
    ]
    with redirect_stderr(StringIO()):  # four progress bars for each package
        package = coremltools.convert(
            program,
            inputs=features,
            outputs=[coremltools.TensorType(name, dtype=np.float16) for name in stage.outputs],
            minimum_deployment_target=coremltools.target.iOS18,
            compute_precision=coremltools.precision.FLOAT16,
            skip_model_load=True,
        )
        if int8_weights:
            package = _with_int8_weights(package)
        package.save(str(path))


def convert_stages(stages: list[Stage], tensors: Tensors, folder: Path, int8_weights: bool = False) -> dict[str, Any]:
    """Saves each stage and runs what was saved, so `tensors` ends as a device would have it."""
    interpreter = Interpreter()
    listed = []
    for stage in tqdm(stages, "converting", unit="package", leave=False, disable=None):
        package = folder / f"{stage.name}.mlpackage"
        inputs = [tensors[name].contiguous() for name in stage.inputs]
        _save_package(stage, inputs, package, int8_weights and stage.processor == "neural_engine")
        tensors |= interpreter.run(package, tensors)
        if not interpreter.peak <= _MAX_VALUE:
            raise InputError(f"{stage.name} reaches {interpreter.peak:.0f}, too near float16's limit")
        description = {name: value for name, value in stage._asdict().items() if name != "module"}
        listed.append(description | {"package": package.name})
    return {
        "stages": listed,
        "tensors": {name: tuple(x.shape) for name, x in tensors.items() if name != "image"},
        "checked": {"peak": interpreter.peak, "gflops": interpreter.flops / 1e9, "operations": interpreter.operations},
    }


def _batched(image: np.ndarray, depth: np.ndarray, confidence: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """Float [1, 3, H, W] in 0–255, and two [1, 1, h, w] maps."""
    photo = torch.from_numpy(image).permute(2, 0, 1)[None].float()
    return photo, torch.from_numpy(depth)[None, None].float(), torch.from_numpy(confidence)[None, None].float()


def _finish(folder: Path, test: SelfTest, depth: np.ndarray, entries: dict[str, Any]) -> dict[str, Any]:
    entries["checked"]["difference"] = test.require(depth, _TOLERANCE, "in float16, the saved packages' depth")
    return save_manifest(folder, test, _DEVICE_TOLERANCE, **entries)


def export_small(model: SmallModel, frame: Reference, folder: Path) -> dict[str, Any]:
    graph = SmallGraph(model)
    tensors = dict(zip(frame._fields, _batched(*frame), strict=True))
    entries = convert_stages([Stage("S", "S", "neural_engine", graph, list(tensors), graph.outputs)], tensors, folder)
    return _finish(folder, SelfTest.of(partial(expected_of, model), frame), tensors["depth"][0, 0].numpy(), entries)


def refined_depth(model: MogeModel, maps: Tensors, sensor: Tensor, confidence: Tensor) -> np.ndarray:
    """The twin of the GPU's programs: one step and stage 2, on the map's own grid, with 0 where there is no surface."""
    log_depth = maps["points"][:, 2:]
    relative = (log_depth + model.correction(maps, log_depth, (sensor, confidence))).exp()
    attached = attach(relative, maps["mask"] > 0, sensor, confidence, 0)
    return (attached.depth * attached.mask)[0, 0].numpy()


def _filled(frame: Reference) -> tuple[Tensor, Tensor, Tensor]:
    return _batched(frame.image, *nearest_fill(frame.lidar_depth, frame.lidar_conf))


def _grid_of(frame: Reference) -> tuple[int, int]:
    return frame.image.shape[0] // PATCH, frame.image.shape[1] // PATCH


def _depth_in_pytorch(model: MogeModel, frame: Reference) -> np.ndarray:
    image, sensor, confidence = _filled(frame)
    rows, columns = _grid_of(frame)
    maps = model.decode(image / 255, prompt_channels(sensor, confidence), rows * columns)
    return refined_depth(model, maps, sensor, confidence)


def _try_int8_weights(model: MogeModel, frame: Reference) -> tuple[bool, float]:
    """Rounds the weights, unless that moves the depth too far. Returns whether it did, and the median change."""
    exact = _depth_in_pytorch(model, frame)
    former_weights = round_engine_weights(model)
    cost = float(np.median(relative_difference(_depth_in_pytorch(model, frame), exact)[exact.ravel() > 0]))
    if cost <= _MAX_INT8_COST:
        return True, cost
    for layer, weight in former_weights.items():
        layer.weight = weight
    return False, cost


def export_split(model: MogeModel, frame: Reference, folder: Path, int8_weights: bool) -> dict[str, Any]:
    """The frame's photo has the encoder's own size.

    The weights are rounded in PyTorch first, so that what int8 costs and what the conversion costs are measured apart.
    """
    for name in set(model.heads) - {"points", "mask"}:
        del model.heads[name]
    fold(model)
    cost = {}
    if int8_weights:
        int8_weights, cost["int8_cost"] = _try_int8_weights(model, frame)
    test = SelfTest.of(partial(_depth_in_pytorch, model), frame)

    image, sensor, confidence = _filled(frame)
    grid, aspect = _grid_of(frame), image.shape[3] / image.shape[2]
    stem_prompt, pyramid_prompt = model.resize_prompt(prompt_channels(sensor, confidence), grid)
    tensors = {"image": image, "stem_prompt": stem_prompt, "pyramid_prompt": pyramid_prompt}
    entries = convert_stages(split_stages(model, grid, aspect), tensors, folder, int8_weights)
    entries["checked"] |= {"int8_weights": int8_weights, **cost}
    tokens = model.refiner_tokens(tensors["encoded"], aspect)
    depth = refined_depth(model, tensors | {"tokens": tokens}, sensor, confidence)

    gpu = RefinerPrograms(model.refiner, grid, frame.lidar_depth.shape, aspect)
    (folder / WEIGHTS_FILE).write_bytes(gpu.weights)
    shutil.copytree(_METAL, folder / "metal")
    entries["gpu"] = {"weights": WEIGHTS_FILE, "kernels": "metal", "with_matrices": WITH_MATRICES}
    entries["gpu"] |= {"buffers": gpu.buffers, **gpu.programs}
    return _finish(folder, test, depth, entries)
