"""A cheaper way through L's widest convolution, which is most of its pyramid's work."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.moge.packed import PackedLinear

_USUAL_TILES = 160  # across a map of 640 pixels

# F(4×4, 3×3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016)
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))  # over 24
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


class WinogradConvolution(nn.Module):
    """A zero-padded 3×3 convolution in a quarter of the multiplications. It needs float32."""

    to_tiles: Tensor
    from_tiles: Tensor

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        transform, self.bias = plain.weight.new_tensor(_KERNEL) / 24, plain.get_parameter("bias")
        kernels = torch.einsum("py,qx,oiyx->pqoi", transform, transform, plain.weight.detach())
        self.products = nn.ModuleList(PackedLinear(kernel, None, _USUAL_TILES) for kernel in kernels.flatten(0, 1))
        self.register_buffer("to_tiles", transform.new_tensor(_INPUT))
        self.register_buffer("from_tiles", transform.new_tensor(_OUTPUT))

    def forward(self, x: Tensor) -> Tensor:
        (channels, height, width), outputs = x.shape[1:], len(self.bias)
        out = x.new_empty(len(x), height + -height % 4, width + -width % 4, outputs)
        for image, result in zip(x.permute(0, 2, 3, 1), out, strict=True):
            for top in range(0, height, 4):  # one row of tiles stays in the cache
                first, last = max(top - 1, 0), min(top + 5, height)
                rows = self.to_tiles[:, first - top + 1 : last - top + 1] @ image[first:last].flatten(1)
                rows = F.pad(rows.view(6, width, channels), (0, 0, 1, 1 + -width % 4))
                tiles = (self.to_tiles @ rows.unfold(1, 6, 4).permute(0, 3, 1, 2).flatten(2)).view(36, -1, channels)
                sums = torch.stack([product(rows) for product, rows in zip(self.products, tiles, strict=True)])
                sums = self.from_tiles @ (self.from_tiles @ sums.view(6, -1)).view(4, 6, -1)
                sums = sums.view(4, 4, -1, outputs).add_(self.bias)
                result[top : top + 4].unflatten(1, (-1, 4)).copy_(sums.transpose(1, 2))
        return out[:, :height, :width].permute(0, 3, 1, 2)
