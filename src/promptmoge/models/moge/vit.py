"""The DINOv2 vision transformer, read at several blocks."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.moge.config import EncoderConfig

PATCH = 14
NORM_EPSILON = 1e-6
_HEAD_WIDTH = 64
_TRAINED_GRID = 37  # patches along each side of DINOv2's table of positions


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


class Attention(nn.Module):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All are [B, heads, tokens, 64]."""
        return F.scaled_dot_product_attention(query, key, value)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, NORM_EPSILON), nn.LayerNorm(width, NORM_EPSILON)
        self.qkv: nn.Module = nn.Linear(width, 3 * width)
        self.attention: nn.Module = Attention()
        self.attention_out = nn.Sequential(nn.Linear(width, width), LayerScale(width))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), LayerScale(width))

    def attend(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(x)).unflatten(-1, (3, -1, _HEAD_WIDTH))  # [B, tokens, 3, heads, 64]
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = self.attention(query, key, value).transpose(1, 2).flatten(2)  # [B, tokens, width]
        return self.attention_out(attended)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(x)
        return x + self.mlp(self.norm2(x))


class VisionTransformer(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.patch_embed = nn.Conv2d(3, width, PATCH, PATCH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + _TRAINED_GRID**2, width))
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        self.norm = nn.LayerNorm(width, NORM_EPSILON)

    def positions(self, rows: int, columns: int) -> Tensor:
        if rows == columns == _TRAINED_GRID:
            return self.pos_embed
        table = self.pos_embed[:, 1:].unflatten(1, (_TRAINED_GRID, _TRAINED_GRID)).permute(0, 3, 1, 2)
        # DINOv2 resizes by these factors, which samples other places than resizing to a size would.
        factors = ((rows + 0.1) / _TRAINED_GRID, (columns + 0.1) / _TRAINED_GRID)
        table = F.interpolate(table, scale_factor=factors, mode="bicubic")
        return torch.cat([self.pos_embed[:, :1], table.flatten(2).mT], 1)

    def forward(self, image: Tensor, taps: tuple[int, ...], injections: Mapping[int, Tensor]) -> list[Tensor]:
        """Normed [B, 1 + R·C, width] tokens after each tapped block. Injections are [B, width, R, C], by block."""
        with torch.autocast(image.device.type, enabled=False):  # in bfloat16 this layer doubles the features' error
            patches = self.patch_embed(image)  # [B, width, R, C]
        x = torch.cat([self.cls_token.expand(len(image), -1, -1), patches.flatten(2).mT], 1)
        x = x + self.positions(*patches.shape[-2:])
        tapped = []
        for number, block in enumerate(self.blocks):
            if number in injections:
                x = x + F.pad(injections[number].flatten(2).mT, (0, 0, 1, 0))
            x = block(x)
            if number in taps:
                tapped.append(self.norm(x))
        return tapped


class Encoder(nn.Module):
    image_mean: Tensor
    image_std: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.taps = config.taps
        self.backbone = VisionTransformer(config.width, config.blocks)
        self.projections = nn.ModuleList(nn.Conv2d(config.width, config.out_width, 1) for _ in config.taps)
        self.register_buffer("image_mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("image_std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))

    def forward(self, image: Tensor, grid: tuple[int, int], injections: Mapping[int, Tensor]) -> tuple[Tensor, Tensor]:
        """[B, out_width, R, C] features and the [B, width] class token, from a [B, 3, H, W] image in 0–1."""
        image = F.interpolate(image, [PATCH * side for side in grid], mode="bilinear", antialias=True)
        tapped = self.backbone((image - self.image_mean) / self.image_std, self.taps, injections)
        return self.project(tapped, grid), tapped[-1][:, 0].float()

    def project(self, tapped: list[Tensor], grid: tuple[int, int]) -> Tensor:
        """[B, out_width, R, C]: the sum of each tap's projected patch tokens."""
        projected = []
        for projection, tokens in zip(self.projections, tapped, strict=True):
            patches = tokens[:, 1:].unflatten(1, grid).permute(0, 3, 1, 2)  # [B, width, R, C]
            projected.append(projection(patches).float())
        return sum(projected[1:], projected[0])
