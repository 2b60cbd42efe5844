"""Runs a saved Core ML package with PyTorch, rounding each result to the type that the package gives it.

It checks the saved graph and weights under our reading of Apple's operations, not Apple's own arithmetic.
It knows only operations that suit the Neural Engine and, for attention, the GPU; any other is an error.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import coremltools
import numpy as np
import torch
import torch.nn.functional as F
from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.converters.mil.mil import types
from torch import Tensor

from promptmoge.models.moge.private_ops import linear
from promptmoge.types.exceptions import InputError

_MAX_AXES = 5  # Core ML's limit


def _padding(pad: Tensor, pad_type: str) -> list[int]:
    if pad_type not in ("valid", "custom"):
        raise InputError(f"the interpreter does not know the padding {pad_type!r}")
    if pad_type == "valid":
        return [0] * len(pad)
    return pad.view(-1, 2).flip(0).flatten().tolist()  # PyTorch lists the last axis first


def _conv(
    x: Tensor,
    weight: Tensor,
    strides: Tensor,
    pad_type: str,
    pad: Tensor,
    dilations: Tensor,
    groups: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    padded = F.pad(x, _padding(pad, pad_type))
    return F.conv2d(padded, weight, bias, strides.tolist(), 0, dilations.tolist(), int(groups))


def _conv_transpose(
    x: Tensor, weight: Tensor, strides: Tensor, pad_type: str, pad: Tensor, bias: Tensor | None = None, **_: Tensor
) -> Tensor:
    enlarged = F.conv_transpose2d(x, weight, bias, strides.tolist())
    return F.pad(enlarged, [-side for side in _padding(pad, pad_type)])  # here padding crops


def _avg_pool(
    x: Tensor,
    kernel_sizes: Tensor,
    strides: Tensor,
    pad_type: str,
    pad: Tensor,
    exclude_padding_from_average: Tensor,
    ceil_mode: Tensor,
) -> Tensor:
    left, right, top, bottom = _padding(pad, pad_type)
    assert (left, top) == (right, bottom)
    return F.avg_pool2d(
        x, kernel_sizes.tolist(), strides.tolist(), (top, left), bool(ceil_mode), not exclude_padding_from_average
    )


def _max_pool(
    x: Tensor, kernel_sizes: Tensor, strides: Tensor, pad_type: str, pad: Tensor, ceil_mode: Tensor
) -> Tensor:
    padded = F.pad(x, _padding(pad, pad_type), value=-torch.inf)
    return F.max_pool2d(padded, kernel_sizes.tolist(), strides.tolist(), ceil_mode=bool(ceil_mode))


def _batch_norm(x: Tensor, mean: Tensor, variance: Tensor, gamma: Tensor, beta: Tensor, epsilon: Tensor) -> Tensor:
    """Spelled out, since the converter makes these from a product and a sum, with an epsilon of 0."""
    mean, variance, gamma, beta = (t.view(-1, *[1] * (x.ndim - 2)) for t in (mean, variance, gamma, beta))
    return (x - mean) / (variance + epsilon).sqrt() * gamma + beta


def _slice(x: Tensor, begin: Tensor, end: Tensor, **options: Tensor) -> Tensor:
    def option(name: str, axis: int) -> int:
        return int(options[name][axis]) if name in options else 0

    index: list[int | slice] = []
    for axis, (first, last) in enumerate(zip(begin.tolist(), end.tolist(), strict=True)):
        if option("squeeze_mask", axis):
            index.append(first)
        else:
            start = None if option("begin_mask", axis) else first
            stop = None if option("end_mask", axis) else last
            index.append(slice(start, stop, option("stride", axis) or 1))
    return x[tuple(index)]


def _pad(x: Tensor, pad: Tensor, mode: str, constant_val: Tensor) -> Tensor:
    sides = _padding(pad, "custom")
    return F.pad(x, sides, value=float(constant_val)) if mode == "constant" else F.pad(x, sides[:4], mode)


def _enlarged(x: Tensor, scale_factor_height: Tensor, scale_factor_width: Tensor) -> list[int]:
    return [int(x.shape[-2] * float(scale_factor_height)), int(x.shape[-1] * float(scale_factor_width))]


def _bilinear(x: Tensor, align_corners: Tensor, half_pixel_centers: Tensor | None = None, **factors: Tensor) -> Tensor:
    assert not align_corners and (half_pixel_centers is None or half_pixel_centers)
    return F.interpolate(x, _enlarged(x, **factors), mode="bilinear")


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes, keep_dims: function(x, axes.tolist(), keepdim=bool(keep_dims))


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, y: function(x, y)


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, epsilon=0: function(x + epsilon)


_SAME_NAMED_BINARY = ("add", "sub", "mul", "maximum", "minimum", "logical_and", "greater", "less", "greater_equal")
_SAME_NAMED_UNARY = ("abs", "exp", "log", "sqrt", "square", "relu", "sigmoid", "tanh")
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _binary(getattr(torch, name)) for name in _SAME_NAMED_BINARY},
    **{name: _unary(getattr(torch, name)) for name in _SAME_NAMED_UNARY},
    "equal": _binary(operator.eq),
    "less_equal": _binary(operator.le),
    "real_div": _binary(operator.truediv),
    "reduce_max": _reduction(torch.amax),
    "reduce_mean": _reduction(torch.mean),
    "reduce_min": _reduction(torch.amin),
    "reduce_sum": _reduction(torch.sum),
    "avg_pool": _avg_pool,
    "batch_norm": _batch_norm,
    "cast": lambda x, dtype: x,
    "clip": lambda x, alpha, beta: x.clamp(alpha, beta),
    "concat": lambda values, axis, interleave: torch.cat(values, int(axis)),
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "expand_dims": lambda x, axes: torch.from_numpy(np.expand_dims(x.numpy(), tuple(axes.tolist()))),
    "gelu": lambda x, mode: F.gelu(x, approximate={"EXACT": "none", "TANH_APPROXIMATION": "tanh"}[mode]),
    "identity": lambda x: x,
    "layer_norm": lambda x, axes, gamma, beta, epsilon: F.layer_norm(x, gamma.shape, gamma, beta, float(epsilon)),
    "linear": lambda x, weight, bias: linear(x, weight, bias),
    "max_pool": _max_pool,
    "pad": _pad,
    "pixel_shuffle": lambda x, upscale_factor: F.pixel_shuffle(x, int(upscale_factor)),
    "pixel_unshuffle": lambda x, downscale_factor: F.pixel_unshuffle(x, int(downscale_factor)),
    "reshape": lambda x, shape: x.reshape(shape.tolist()),
    "scaled_dot_product_attention": F.scaled_dot_product_attention,
    "select": lambda cond, a, b: torch.where(cond, a, b),
    "slice_by_index": _slice,
    "softmax": lambda x, axis: x.softmax(int(axis)),
    "split": lambda x, axis, split_sizes: x.split(split_sizes.tolist(), int(axis)),
    "squeeze": lambda x, axes: x.squeeze(axes.tolist()),
    "stack": lambda values, axis: torch.stack(values, int(axis)),
    "tile": lambda x, reps: x.repeat(reps.tolist()),
    "transpose": lambda x, perm: x.permute(perm.tolist()),
    "upsample_bilinear": _bilinear,
    "upsample_nearest_neighbor": lambda x, **factors: F.interpolate(x, _enlarged(x, **factors)),
}


def _flops(kind: str, inputs: Mapping[str, Any], result: Tensor) -> int:
    """Two for each multiply-add of a convolution or a matrix product."""
    if kind == "scaled_dot_product_attention":
        return 4 * result.numel() * inputs["key"].shape[-2]
    if "weight" not in inputs:
        return 0
    uses = inputs["x"] if kind == "conv_transpose" else result  # each of these values meets one slice of the weight
    return 2 * uses.numel() * inputs["weight"][0].numel()


def _typed(x: Tensor, variable: Any) -> Tensor:
    """Rounded to the variable's type. Float16 values are kept in float32, which a CPU computes faster."""
    if tuple(x.shape) != tuple(variable.shape) or x.ndim > _MAX_AXES:
        raise InputError(
            f"{variable.name} has shape {tuple(x.shape)}, but should have {variable.shape}, within {_MAX_AXES} axes"
        )
    if variable.dtype == types.fp16:
        return x.half().float()
    return x.to(torch.from_numpy(np.empty(0, types.nptype_from_builtin(variable.dtype))).dtype)


def _is_constant(step: Any) -> bool:
    return step.op_type == "const" or step.op_type.startswith("constexpr_")  # the second holds compressed weights


def _argument(variable: Any, values: Mapping[str, Tensor]) -> Any:
    if isinstance(variable, list | tuple):
        return [_argument(item, values) for item in variable]
    if variable.name in values:
        return values[variable.name]
    if isinstance(variable.val, str):
        return variable.val
    constant = np.array(variable.val if variable.op.op_type == "const" else variable.op.materialized_val_inference())
    return torch.from_numpy(constant.astype({"f": np.float32, "b": bool}.get(constant.dtype.kind, np.int64)))


@dataclass
class Interpreter:
    """Its fields add up over all the packages that it runs."""

    peak: float = 0.0  # the largest magnitude that any operation has given; NaN stays
    flops: int = 0
    operations: int = 0

    def _step(self, step: Any, values: dict[str, Tensor]) -> None:
        arguments = {name: _argument(variable, values) for name, variable in step.inputs.items()}
        results = _OPERATIONS[step.op_type](**arguments)
        if isinstance(results, Tensor):
            results = [results]
        self.operations += 1
        for variable, result in zip(step.outputs, results, strict=True):
            values[variable.name] = result = _typed(result, variable)
            self.flops += _flops(step.op_type, arguments, result)
            if result.is_floating_point() and result.numel():
                lowest, highest = result.aminmax()
                self.peak = float(np.max([self.peak, -float(lowest), float(highest)]))

    def run(self, package: Path, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        saved = coremltools.models.MLModel(str(package), skip_model_load=True)
        spec = saved.get_spec()
        function = load(spec, spec.specificationVersion, saved.weights_dir).functions["main"]
        values = {variable.name: _typed(inputs[name], variable) for name, variable in function.inputs.items()}
        steps = [step for step in function.operations if not _is_constant(step)]
        last_use = {variable.name: step for step in steps for variable in step.get_flattened_inputs()}
        wanted = [variable.name for variable in function.outputs]
        for step in steps:
            if step.op_type not in _OPERATIONS:
                raise InputError(f"{package.name} uses {step.op_type}, which is not known to suit the Neural Engine")
            self._step(step, values)
            for variable in step.get_flattened_inputs():  # frees what nothing will read again
                if last_use[variable.name] is step and variable.name not in wanted:
                    values.pop(variable.name, None)
        return {name: values[name] for name in wanted}
