"""A cheaper way through L's widest convolution, which is most of its pyramid's work."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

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

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        transform = plain.weight.new_tensor(_KERNEL) / 24
        kernels = torch.einsum("py,qx,oiyx->pqoi", transform, transform, plain.weight)
        self.kernels, self.bias = (
            nn.Parameter(kernels.reshape(-1, plain.in_channels, 1, 1)),
            plain.get_parameter("bias"),
        )
        self.to_tiles, self.from_tiles = (nn.Parameter(transform.new_tensor(matrix)) for matrix in (_INPUT, _OUTPUT))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        x = F.pad(x, (1, 1 + -width % 4, 1, 1 + -height % 4)).permute(0, 2, 3, 1)
        out = x.new_empty(len(x), x.shape[1] - 2, x.shape[2] - 2, len(self.bias))
        for image, result in zip(x, out, strict=True):
            for top in range(0, len(result), 4):  # one row of tiles stays in the cache
                rows = (self.to_tiles @ image[top : top + 6].flatten(1)).view(6, -1, x.shape[3])
                tiles = self.to_tiles @ rows.unfold(1, 6, 4).permute(1, 0, 3, 2)  # [tiles, 6, 6, in]
                # A grouped convolution does the 36 products through oneDNN, twice as fast as a batched product.
                sums = F.conv2d(tiles.view(1, 1, len(tiles), -1).permute(0, 3, 1, 2), self.kernels, groups=36)
                sums = self.from_tiles @ sums.permute(0, 2, 3, 1).reshape(len(tiles), 6, -1)
                sums = self.from_tiles @ sums.view(len(tiles), 4, 6, -1)
                result[top : top + 4].unflatten(1, (-1, 4)).copy_(sums.add_(self.bias).transpose(0, 1))
        return out[:, :height, :width].permute(0, 3, 1, 2)
