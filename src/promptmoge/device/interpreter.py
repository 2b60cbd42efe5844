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

_MAX_AXES = 5


def _padding(pad: Tensor, pad_type: str) -> list[int]:
    if pad_type not in ("valid", "custom"):
        raise InputError(f"the interpreter does not know the padding {pad_type!r}")
    return pad.view(-1, 2).flip(0).flatten().tolist() if pad_type == "custom" else [0] * len(pad)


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
    return F.conv2d(
        F.pad(x, _padding(pad, pad_type)), weight, bias, strides.tolist(), 0, dilations.tolist(), int(groups)
    )


def _conv_transpose(
    x: Tensor, weight: Tensor, strides: Tensor, pad_type: str, pad: Tensor, bias: Tensor | None = None, **_: Tensor
) -> Tensor:
    return F.pad(F.conv_transpose2d(x, weight, bias, strides.tolist()), [-side for side in _padding(pad, pad_type)])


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
    names = ("stride", "begin_mask", "end_mask", "squeeze_mask")
    columns = zip(begin.tolist(), end.tolist(), *(options.get(n, 0 * begin).tolist() for n in names), strict=True)
    return x[
        tuple(
            a if squeeze else slice(None if no_a else a, None if no_b else b, step or 1)
            for a, b, step, no_a, no_b, squeeze in columns
        )
    ]


def _pad(x: Tensor, pad: Tensor, mode: str, constant_val: Tensor) -> Tensor:
    sides = _padding(pad, "custom")
    return F.pad(x, sides, value=float(constant_val)) if mode == "constant" else F.pad(x, sides[:4], mode)


def _enlarged(x: Tensor, scale_factor_height: Tensor, scale_factor_width: Tensor) -> list[int]:
    return [
        int(side * float(factor))
        for side, factor in zip(x.shape[-2:], (scale_factor_height, scale_factor_width), strict=True)
    ]


def _bilinear(x: Tensor, align_corners: Tensor, half_pixel_centers: Tensor | None = None, **factors: Tensor) -> Tensor:
    assert not align_corners and (half_pixel_centers is None or half_pixel_centers)
    return F.interpolate(x, _enlarged(x, **factors), mode="bilinear")


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes, keep_dims: function(x, axes.tolist(), keepdim=bool(keep_dims))


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, y: function(x, y)


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, epsilon=0: function(x + epsilon)


_BINARY = {
    **{
        name: getattr(torch, name)
        for name in ("add", "sub", "mul", "maximum", "minimum", "logical_and", "greater", "less")
    },
    **{"real_div": operator.truediv, "greater_equal": operator.ge, "less_equal": operator.le, "equal": operator.eq},
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{
        name: _unary(getattr(torch, name))
        for name in ("abs", "exp", "log", "sqrt", "square", "relu", "sigmoid", "tanh")
    },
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
    return (
        2 * (inputs["x"] if kind == "conv_transpose" else result).numel() * inputs["weight"][0].numel()
        if "weight" in inputs
        else 0
    )


def _typed(x: Tensor, variable: Any) -> Tensor:
    if tuple(x.shape) != tuple(variable.shape) or x.ndim > _MAX_AXES:
        raise InputError(
            f"{variable.name} has shape {tuple(x.shape)}, but should have {variable.shape}, within {_MAX_AXES} axes"
        )
    return (
        x.half().float()
        if variable.dtype == types.fp16
        else x.to(torch.from_numpy(np.empty(0, types.nptype_from_builtin(variable.dtype))).dtype)
    )


@dataclass
class Interpreter:
    peak: float = 0.0  # the largest magnitude that any operation has given; NaN stays
    flops: int = 0

    def run(self, package: Path, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        saved = coremltools.models.MLModel(str(package), skip_model_load=True)
        function = load(spec := saved.get_spec(), spec.specificationVersion, saved.weights_dir).functions["main"]
        values = {variable.name: _typed(inputs[name], variable) for name, variable in function.inputs.items()}
        steps = [step for step in function.operations if step.op_type != "const"]
        last_use = {variable.name: step for step in steps for variable in step.get_flattened_inputs()}

        def value(variable: Any) -> Any:
            if isinstance(variable, list | tuple):
                return [value(item) for item in variable]
            if variable.name in values or isinstance(variable.val, str):
                return values.get(variable.name, variable.val)
            constant = np.array(variable.val)
            return torch.from_numpy(constant.astype({"f": np.float32, "b": bool}.get(constant.dtype.kind, np.int64)))

        wanted = [variable.name for variable in function.outputs]
        for step in steps:
            if step.op_type not in _OPERATIONS:
                raise InputError(f"{package.name} uses {step.op_type}, which is not known to suit the Neural Engine")
            arguments = {name: value(variable) for name, variable in step.inputs.items()}
            results = _OPERATIONS[step.op_type](**arguments)
            for variable, result in zip(
                step.outputs, [results] if isinstance(results, Tensor) else results, strict=True
            ):
                values[variable.name] = result = _typed(result, variable)
                self.flops += _flops(step.op_type, arguments, result)
                if result.is_floating_point() and result.numel():
                    self.peak = float(np.max([self.peak, *(abs(float(x)) for x in result.aminmax())]))
            for variable in step.get_flattened_inputs():
                if last_use[variable.name] is step and variable.name not in wanted:
                    values.pop(variable.name, None)
        return {name: values[name] for name in wanted}
