"""A cheaper way through L's widest convolution, which is most of its pyramid's work."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.moge.packed import PackedLinear

_TILE, _WINDOW = 4, 6  # each 6×6 window of the input gives a 4×4 tile of the output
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
        self.bias = plain.get_parameter("bias")
        transform = plain.weight.new_tensor(_KERNEL) / 24
        kernels = torch.einsum("py,qx,oiyx->pqoi", transform, transform, plain.weight.detach())  # [6, 6, out, in]
        self.products = nn.ModuleList(PackedLinear(kernel, None, _USUAL_TILES) for kernel in kernels.flatten(0, 1))
        self.register_buffer("to_tiles", transform.new_tensor(_INPUT))
        self.register_buffer("from_tiles", transform.new_tensor(_OUTPUT))

    def _row_of_tiles(self, image: Tensor, top: int) -> Tensor:
        """[4, tiles, 4, out]: four rows of the output, from an [H, W, in] map."""
        height, width, channels = image.shape
        first, last = max(top - 1, 0), min(top + _TILE + 1, height)
        down = self.to_tiles[:, first - top + 1 : last - top + 1]  # rows of padding are zero, so they drop out
        rows = (down @ image[first:last].flatten(1)).view(_WINDOW, width, channels)
        rows = F.pad(rows, (0, 0, 1, 1 + -width % _TILE))
        windows = rows.unfold(1, _WINDOW, _TILE).permute(0, 3, 1, 2).flatten(2)  # [6, 6, tiles·in]
        transformed = (self.to_tiles @ windows).view(_WINDOW**2, -1, channels)  # [36, tiles, in]
        sums = torch.stack([product(x) for product, x in zip(self.products, transformed, strict=True)])
        sums = (self.from_tiles @ sums.view(_WINDOW, -1)).view(_TILE, _WINDOW, -1)  # [4, 6, tiles·out]
        tiles = (self.from_tiles @ sums).view(_TILE, _TILE, -1, len(self.bias))
        return tiles.add_(self.bias).transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        out = x.new_empty(len(x), height + -height % _TILE, width + -width % _TILE, len(self.bias))
        for image, result in zip(x.permute(0, 2, 3, 1), out, strict=True):
            for top in range(0, height, _TILE):  # one row of tiles stays in the cache
                result[top : top + _TILE].unflatten(1, (-1, _TILE)).copy_(self._row_of_tiles(image, top))
        return out[:, :height, :width].permute(0, 3, 1, 2)
