"""The sensor-aware refiner: a sparse 3-D U-Net in which pixels far apart in depth exchange nothing."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from promptmoge.models.attachment.fit import trimmed_fit
from promptmoge.models.attachment.prompt import has_reading, is_confident
from promptmoge.models.moge.config import RefinerConfig
from promptmoge.models.moge.sparse import SparseBlock, Stage, VoxelLayer
from promptmoge.models.moge.voxels import Voxels, pool

_MIN_SCALE, _MIN_RELATIVE_DEPTH = 1e-6, 1e-4  # the published guards of the division and the logarithm


def sensor_channels(log_depth: Tensor, sensor: Tensor, confidence: Tensor, weight_floor: float) -> Tensor:
    """[B, 2, H, W]: how far the sensor lies from the estimate, in the estimate's units and weighted, and the weight."""
    sensor = F.interpolate(sensor, log_depth.shape[-2:])
    confidence = F.interpolate(confidence, log_depth.shape[-2:])
    scale, shift, _ = trimmed_fit(log_depth.detach().exp(), sensor, is_confident(sensor, confidence))
    relative = (sensor - shift.view(-1, 1, 1, 1)) / scale.view(-1, 1, 1, 1).clamp(min=_MIN_SCALE)
    usable = has_reading(sensor) & (relative > _MIN_RELATIVE_DEPTH)
    weight = usable * (weight_floor + (1 - weight_floor) * (confidence / 2).clamp(0, 1))
    residual = torch.where(usable, relative, 1.0).log() - log_depth
    return torch.cat([weight * residual, weight], 1)


def _rows(maps: Tensor) -> Tensor:
    """[B, C, H, W] as [B·H·W, C]."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


class Refiner(nn.Module):
    def __init__(self, config: RefinerConfig, encoder_width: int) -> None:
        super().__init__()
        self.config = config
        widths, coarsest, int8 = config.widths, config.widths[-1], config.int8

        def stage(width: int, blocks: int) -> Stage:
            return Stage(SparseBlock(width, int8) for _ in range(blocks))

        self.point_in = nn.Linear(3, widths[0])
        self.sensor_in = nn.Linear(2, widths[0]) if config.sees_sensor else None
        if self.sensor_in is not None:  # so that adding it to a trained refiner changes nothing
            nn.init.zeros_(self.sensor_in.weight)
            nn.init.zeros_(self.sensor_in.bias)
        self.down_stages = nn.ModuleList(map(stage, widths, config.down_blocks))
        self.downs = nn.ModuleList(VoxelLayer(finer, coarser, int8) for finer, coarser in pairwise(widths))
        self.token_in = VoxelLayer(encoder_width + (0 if config.separate_uv else 2), coarsest, int8)
        self.uv_in = nn.Conv2d(2, coarsest, 1, bias=False) if config.separate_uv else None
        self.fuse = nn.Sequential(
            VoxelLayer(2 * coarsest, coarsest, int8), nn.SiLU(), VoxelLayer(coarsest, coarsest, int8)
        )
        self.bottleneck = stage(coarsest, config.bottleneck_blocks)
        self.ups = nn.ModuleList(VoxelLayer(coarser, finer, int8) for coarser, finer in pairwise(widths[::-1]))
        self.up_stages = nn.ModuleList(map(stage, widths[-2::-1], config.up_blocks))
        self.out: nn.Module = nn.Linear(widths[0], 1)

    def tokens(self, encoded: Tensor, uv: Tensor) -> Tensor:
        """[B·R·C, width]: what the image tells the coarsest voxels. It is the same for every step."""
        if self.uv_in is None:
            return self.token_in(_rows(torch.cat([encoded, uv], 1)))
        return self.token_in(_rows(encoded)) + _rows(self.uv_in(uv))

    def _embed(self, points: Tensor, sensor: Tensor | None) -> Tensor:
        """[B·H·W, width]. The two projections are one product."""
        if sensor is None or self.sensor_in is None:
            return self.point_in(_rows(points))
        weight = torch.cat([self.point_in.weight, self.sensor_in.weight], 1)
        return F.linear(_rows(torch.cat([points, sensor], 1)), weight, self.point_in.bias + self.sensor_in.bias)

    def forward(self, points: Tensor, tokens: Tensor, sensor: Tensor | None) -> Tensor:
        """One step's [B, 1, H, W] change in log depth, for [B, 3, H, W] maps of x/z, y/z and log depth."""
        voxels = Voxels.lift(points[:, 2], self.config.bins_per_unit)
        with torch.autocast(points.device.type, enabled=False):  # this layer reads depth itself
            x = self._embed(points, sensor)  # [voxels, width] from here on
        skips = []
        for stage, down in zip(self.down_stages, self.downs, strict=False):
            neighbours = voxels.neighbours()
            x = stage(x, neighbours)
            voxels, parents = voxels.pooled()
            skips.append((x, neighbours, parents))
            x = down(pool(x, parents, len(voxels))).float()
        neighbours = voxels.neighbours()
        x = self.down_stages[-1](x, neighbours)
        x = self.fuse(torch.cat([x, tokens[voxels.pixel]], 1)).float()
        x = self.bottleneck(x, neighbours)
        for up, stage in zip(self.ups, self.up_stages, strict=True):
            skip, neighbours, parents = skips.pop()
            unpooled = up(x).float().index_select(0, parents)
            x = stage(unpooled.add_(skip), neighbours)
        return self.out(x).view_as(points[:, 2:])
