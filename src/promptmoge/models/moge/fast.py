"""The fast path: the plain modules, folded, packed and cast from outside."""

import torch
from torch import nn

from promptmoge.models.cuda_graph import Graphed
from promptmoge.models.moge.folding import fold
from promptmoge.models.moge.live_taps import LiveTapsLayer
from promptmoge.models.moge.model import MogeModel
from promptmoge.models.moge.packed import HeadwiseAttention, InPlaceGelu, PackedLinear, PackedVoxelLayer, ReadoutBlock
from promptmoge.models.moge.private_ops import has_int8_products
from promptmoge.models.moge.pyramid import PromptPyramid
from promptmoge.models.moge.refiner import Refiner
from promptmoge.models.moge.sparse import SparseBlock, VoxelLayer
from promptmoge.models.moge.vit import Attention, Encoder
from promptmoge.models.moge.winograd import WinogradConvolution
from promptmoge.models.precision import Precision

_USUAL_TOKENS = 1201  # oneDNN lays a weight out for a given number of rows; any other number still works
_WINOGRAD_MIN_CHANNELS = 128  # below this its transforms cost more than it saves
_STRIP_ROWS = 30  # with its margins, nine rows of Winograd tiles


def _packed_voxel_layer(layer: VoxelLayer, device: torch.device, dtype: torch.dtype, triton: bool) -> VoxelLayer:
    quantised = layer.input_range is not None
    if triton and layer.weight.ndim > 2:
        from promptmoge.models.moge.triton_convolution import TritonVoxelLayer

        return TritonVoxelLayer(layer, torch.int8 if quantised else dtype)
    if quantised:
        dtype = torch.int8 if has_int8_products(device) else torch.float32
    if layer.weight.ndim > 2 and dtype == torch.float32 and device.type == "cpu":
        return LiveTapsLayer(layer)
    return PackedVoxelLayer(layer, dtype)


def _pack_refiner(refiner: Refiner, device: torch.device, dtype: torch.dtype, triton: bool) -> None:
    last_stage = refiner.up_stages[-1]
    if isinstance(last_stage, nn.ModuleList) and len(last_stage):
        assert isinstance(last_stage[-1], SparseBlock) and isinstance(refiner.out, nn.Linear)
        last_stage[-1] = ReadoutBlock(last_stage[-1], refiner.out)
        refiner.out = nn.Identity()
    for name, layer in list(refiner.named_modules()):
        if type(layer) is VoxelLayer:
            refiner.set_submodule(name, _packed_voxel_layer(layer, device, dtype, triton))


def _pack_encoder(encoder: Encoder, device: torch.device, dtype: torch.dtype) -> None:
    halved = dtype == torch.bfloat16
    # float32 weights stay mapped from the file: a packed copy would take a gigabyte.
    usual_rows = _USUAL_TOKENS if halved else None
    for name in [name for name, _ in encoder.named_modules()]:  # by name, so that replaced layers are freed
        layer = encoder.get_submodule(name)
        if isinstance(layer, nn.Linear):
            encoder.set_submodule(name, PackedLinear(layer.weight.to(device, dtype), layer.bias, usual_rows))
        elif isinstance(layer, Attention) and device.type == "cpu" and halved:
            encoder.set_submodule(name, HeadwiseAttention())


def _speed_up_wide_pyramid(pyramid: PromptPyramid) -> None:
    widest = pyramid.entry.get_submodule("2")
    assert isinstance(widest, nn.Conv2d)
    if widest.out_channels >= _WINOGRAD_MIN_CHANNELS:
        pyramid.entry.set_submodule("2", WinogradConvolution(widest))
        pyramid.entry[1] = pyramid.entry[3] = InPlaceGelu()
        pyramid.strip_rows = _STRIP_ROWS


@torch.no_grad()
def accelerate(model: MogeModel, device: torch.device, precision: Precision, cuda_kernels: bool = False) -> MogeModel:
    """Turns a plain model, in place, into one for inference only.

    The pyramid, the neck and the point head carry depth itself, and always stay in float32.
    """
    dtype = getattr(torch, precision)
    model.precision = precision
    fold(model)
    _pack_refiner(model.refiner, device, dtype, cuda_kernels)
    _pack_encoder(model.encoder, device, dtype)
    if model.pyramid is not None and device.type == "cpu":
        _speed_up_wide_pyramid(model.pyramid)
    side_heads = [head for name, head in model.heads.items() if name != "points"]
    for part in (model.stem, model.encoder.projections, *side_heads):
        if part is not None:
            part.to(dtype)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    model.to(device).eval().requires_grad_(False)
    if cuda_kernels:
        model.decode = Graphed(model.decode, device)  # type: ignore[method-assign, assignment]
    return model
