"""Batches for the report's models. Each example depends only on the seed and its number in the run."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from promptmoge.datasets.sample import Sample
from promptmoge.geometry import edges
from promptmoge.geometry.camera import subsample, typical_phone
from promptmoge.io.photos import read_photo
from promptmoge.models.attachment.prompt import nearest_fill, uncertainty
from promptmoge.models.moge.network import token_grid
from promptmoge.models.sensor import SensorModel
from promptmoge.models.store import read_kind
from promptmoge.simulation import learned, sensor
from promptmoge.simulation.sensor import Grid, Reading
from promptmoge.simulation.textures import find_photos
from promptmoge.training import augmentation
from promptmoge.training.mixture import Source, pool_for
from promptmoge.training.recipes import OfMoge, OnFrames
from promptmoge.types.calibration import calibrate

_PATCHES = 16


class Examples(NamedTuple):
    image: Tensor  # [B, 3, H, W] in 0–1
    truth: Tensor  # [B, 1, H, W] metres; 0 = unknown
    normal: Tensor  # [B, 3, H, W] rendered normals; 0 = unknown
    focal: Tensor  # [B] pixels
    sensor: Tensor  # [B, 1, h, w] as the network is given it; all 0 where the prompt was removed
    confidence: Tensor
    clean: Tensor  # the same readings without the added noise, for the fit
    patches: Tensor  # [B, 16, 2, 2]
    exact: Tensor  # [B] whether the truth is rendered
    replayed: Tensor  # [B] whether the prompt path is bypassed

    def to(self, device: torch.device) -> "Examples":
        return Examples(*(tensor.to(device) for tensor in self))

    def only(self, chosen: Tensor | slice) -> "Examples":
        return Examples(*(tensor[chosen] for tensor in self))


def source_of(recipe: OnFrames, tokens: int) -> tuple[Source, Grid]:
    """Where frames come from, and the crops' size."""
    rows, columns = token_grid(tokens, 4 / 3)
    size = recipe.size or (max(32, round(16.8 * rows)), max(42, round(16.8 * columns)))
    grid = recipe.grid or (max(12, round(6.4 * rows)), max(16, round(6.4 * columns)))
    return Source(recipe.data, recipe.seed, recipe.rooms, (size[0] * 3 // 2, size[1] * 3 // 2), grid), size


@dataclass(frozen=True)
class ExampleStream(Dataset[Examples]):
    recipe: OfMoge
    tokens: int
    share: range  # this process's places in each batch
    always_prompted: bool = False
    held_out: bool = False

    @cached_property
    def _simulators(self) -> list[SensorModel | None]:
        return [
            read_kind(path, SensorModel) if path else None for path in (self.recipe.sensor, self.recipe.beam_sensor)
        ]

    @cached_property
    def _photos(self) -> tuple[Path, ...]:
        return find_photos(self.recipe.replay) if self.recipe.replay else ()

    def __getitem__(self, step: int) -> Examples:
        return default_collate([self._example(step * self.recipe.batch_size + place) for place in self.share])

    def validation(self) -> list[Examples]:
        stream = replace(self, always_prompted=True, held_out=True)
        return [default_collate([stream._example(place)]) for place in range(self.recipe.validation_frames)]

    def _prompt(self, rng: Generator, sample: Sample, grid: Grid) -> Reading:
        (dense, beams), reading, recipe = self._simulators, sample.sensor, self.recipe
        if reading is None:
            truth = sensor.densified(sample.truth)
            reading = learned.draw(dense, rng, truth, sample.image, grid) if dense else sensor.arkit(rng, truth, grid)
            reading = reading._replace(depth=reading.depth * np.float32(rng.lognormal(0, 0.007)))
        if rng.random() < recipe.beam_share:
            if beams:
                return learned.draw(beams, rng, sample.truth, sample.image, grid)
            return Reading(*nearest_fill(*reading.without(~sensor.beam_cells(grid))))
        reading = augmentation.damage(rng, reading)
        return (
            sensor.scatter(rng, reading, rng.uniform(0.05, 0.9)) if rng.random() < recipe.scattered_share else reading
        )

    def _example(self, place: int) -> Examples:
        rng, (source, size) = np.random.default_rng([self.recipe.seed, 4, place]), source_of(self.recipe, self.tokens)
        replayed = rng.random() < self.recipe.replay_share and not self.always_prompted
        if replayed and self._photos:
            image, exact = read_photo(self._photos[rng.integers(len(self._photos))]).image, False
            sample = Sample(image, np.zeros((1, 1), np.float32), typical_phone(image.shape[:2]))
        else:
            data, sample = pool_for(source, self.held_out, place).draw(rng)
            exact, reading = data.truth == "rendered", sample.sensor
            if reading and data.calibration:
                reading = reading._replace(depth=calibrate(reading.depth, data.calibration))
            sample = replace(sample, sensor=None if exact else reading)
        # The simulator reads the truth three times as finely as the losses do.
        sample = augmentation.crop(rng, sample, size, source.grid, (3 * size[0], 3 * size[1]))
        removed = rng.random() < (0.625 if exact else 0.25) and not self.always_prompted
        if replayed or removed or not sample.truth.any():
            reading = Reading(np.zeros(source.grid, np.float32), np.zeros(source.grid, np.uint8))
        else:
            reading = self._prompt(rng, sample, source.grid)

        clean, confidence, truth = (torch.from_numpy(x)[None].float() for x in (*reading, subsample(sample.truth, 3)))
        if not exact:  # a scan's edges lie several pixels from the photo's, and would teach blur
            truth = truth * ~edges.dilate(edges.jumps(truth[None]), 3)[0]
        noise = 0.15 * uncertainty(clean, confidence) * torch.from_numpy(rng.standard_normal(source.grid, np.float32))
        return Examples(
            torch.from_numpy(augmentation.recolour(rng, sample.image)).permute(2, 0, 1),
            truth,
            torch.zeros(3, *size) if sample.normal is None else torch.from_numpy(sample.normal).permute(2, 0, 1),
            torch.tensor(sample.intrinsics[0, 0], dtype=torch.float32),
            clean * noise.exp(),
            confidence,
            clean,
            torch.from_numpy(augmentation.rectangles(rng, _PATCHES, 0.125, 0.5)),
            torch.tensor(exact),
            torch.tensor(replayed),
        )
