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
from promptmoge.training.mixture import Source, has_real_frames, pool_for
from promptmoge.training.recipes import OfMoge, OnFrames
from promptmoge.types.calibration import calibrate

# The report's crops are 504×672 and its sensor 192×256, on a grid of 30×40 tokens.
_PIXELS_PER_TOKEN, _CELLS_PER_TOKEN = 16.8, 6.4
_MIN_SIZE, _MIN_GRID = (32, 42), (12, 16)
_TRUTH_OVERSAMPLING = 3  # the simulator reads the truth this much more finely than the losses do
_RANDOM_STREAM = 4  # keeps these draws apart from others of the same seed

# The rest are the report's too.
_PATCHES, _PATCH_SIDES = 16, (0.125, 0.5)
_SCALE_ERROR = 0.007  # of a simulated frame's readings, all together
_SCATTER_RANGE = (0.05, 0.9)
_EDGE_MARGIN = 3  # pixels; a scan's edges lie this far from the photo's, and would teach blur


class Examples(NamedTuple):
    image: Tensor  # [B, 3, H, W] in 0–1
    truth: Tensor  # [B, 1, H, W] metres; 0 = unknown
    normal: Tensor  # [B, 3, H, W] rendered normals; 0 = unknown
    focal: Tensor  # [B] pixels
    sensor: Tensor  # [B, 1, h, w] as the network is given it; all 0 where the prompt was removed
    confidence: Tensor  # [B, 1, h, w]
    clean: Tensor  # [B, 1, h, w] the same readings without the added noise, for the fit
    patches: Tensor  # [B, 16, 2, 2] boxes for the loss on local patches
    exact: Tensor  # [B] whether the truth is rendered
    replayed: Tensor  # [B] whether the prompt path is bypassed

    def to(self, device: torch.device) -> "Examples":
        return Examples(*(tensor.to(device) for tensor in self))

    def only(self, chosen: Tensor | slice) -> "Examples":
        return Examples(*(tensor[chosen] for tensor in self))


def _per_token(tokens: Grid, factor: float, least: Grid) -> Grid:
    return max(least[0], round(factor * tokens[0])), max(least[1], round(factor * tokens[1]))


def source_of(recipe: OnFrames, tokens: int) -> tuple[Source, Grid]:
    """Where frames come from, and the crops' size."""
    layout = token_grid(tokens, 4 / 3)
    size = recipe.size or _per_token(layout, _PIXELS_PER_TOKEN, _MIN_SIZE)
    grid = recipe.grid or _per_token(layout, _CELLS_PER_TOKEN, _MIN_GRID)
    rendered_size = (size[0] * 3 // 2, size[1] * 3 // 2)  # so that a small window still has detail
    return Source(recipe.data, recipe.seed, recipe.rooms, rendered_size, grid), size


def _as_map(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values)[None].float()


@dataclass(frozen=True)
class ExampleStream(Dataset[Examples]):
    recipe: OfMoge
    tokens: int
    share: range  # this process's places in each batch
    always_prompted: bool = False
    held_out: bool = False

    @cached_property
    def _dense_simulator(self) -> SensorModel | None:
        return read_kind(self.recipe.sensor, SensorModel) if self.recipe.sensor else None

    @cached_property
    def _beam_simulator(self) -> SensorModel | None:
        return read_kind(self.recipe.beam_sensor, SensorModel) if self.recipe.beam_sensor else None

    @cached_property
    def _photos(self) -> tuple[Path, ...]:
        return find_photos(self.recipe.replay) if self.recipe.replay else ()

    def __getitem__(self, step: int) -> Examples:
        return default_collate([self._example(step * self.recipe.batch_size + place) for place in self.share])

    def validation(self) -> list[Examples]:
        stream = replace(self, always_prompted=True, held_out=True)
        return [default_collate([stream._example(place)]) for place in range(self.recipe.validation_frames)]

    def _simulated(self, rng: Generator, sample: Sample, grid: Grid) -> Reading:
        truth = sensor.densified(sample.truth)
        if self._dense_simulator is None:
            reading = sensor.arkit(rng, truth, grid)
        else:
            reading = learned.draw(self._dense_simulator, rng, truth, sample.image, grid)
        return reading._replace(depth=reading.depth * np.float32(rng.lognormal(0, _SCALE_ERROR)))

    def _prompt(self, rng: Generator, sample: Sample, grid: Grid) -> Reading:
        reading = sample.sensor or self._simulated(rng, sample, grid)
        if rng.random() < self.recipe.beam_share:
            if self._beam_simulator is not None:
                return learned.draw(self._beam_simulator, rng, sample.truth, sample.image, grid)
            return Reading(*nearest_fill(*reading.without(~sensor.beam_cells(grid))))
        reading = augmentation.damage(rng, reading)
        if rng.random() < self.recipe.scattered_share:
            reading = sensor.scatter(rng, reading, rng.uniform(*_SCATTER_RANGE))
        return reading

    def _frame(self, rng: Generator, source: Source, place: int, replayed: bool) -> tuple[Sample, bool]:
        """A frame, and whether it is rendered. A rendered one gets its readings only after it is cropped."""
        if replayed and self._photos:
            image = read_photo(self._photos[rng.integers(len(self._photos))]).image
            return Sample(image, np.zeros((1, 1), np.float32), typical_phone(image.shape[:2])), False
        data, sample = pool_for(source, self.held_out, place).draw(rng)
        if data.truth == "rendered":
            return replace(sample, sensor=None), True
        if sample.sensor and data.calibration:
            calibrated = sample.sensor._replace(depth=calibrate(sample.sensor.depth, data.calibration))
            sample = replace(sample, sensor=calibrated)
        return sample, False

    def _example(self, place: int) -> Examples:
        rng = np.random.default_rng([self.recipe.seed, _RANDOM_STREAM, place])
        source, size = source_of(self.recipe, self.tokens)
        replayed = rng.random() < self.recipe.replay_share and not self.always_prompted
        sample, exact = self._frame(rng, source, place, replayed)
        truth_size = (_TRUTH_OVERSAMPLING * size[0], _TRUTH_OVERSAMPLING * size[1])
        sample = augmentation.crop(rng, sample, size, source.grid, truth_size)

        no_prompt_chance = self.recipe.unprompted_share
        if exact and has_real_frames(source):  # three samples in four are then real, so these can be spared
            no_prompt_chance += (1 - no_prompt_chance) / 2
        removed = rng.random() < no_prompt_chance and not self.always_prompted
        if replayed or removed or not sample.truth.any():
            reading = Reading(np.zeros(source.grid, np.float32), np.zeros(source.grid, np.uint8))
        else:
            reading = self._prompt(rng, sample, source.grid)
        clean, confidence = _as_map(reading.depth), _as_map(reading.confidence)
        white_noise = torch.from_numpy(rng.standard_normal(source.grid, np.float32))
        noise = self.recipe.prompt_noise * uncertainty(clean, confidence) * white_noise

        truth = _as_map(subsample(sample.truth, _TRUTH_OVERSAMPLING))
        if not exact:
            truth = truth * ~edges.dilate(edges.jumps(truth[None]), _EDGE_MARGIN)[0]
        normal = np.zeros((*size, 3), np.float32) if sample.normal is None else sample.normal
        return Examples(
            image=torch.from_numpy(augmentation.colour_jitter(rng, sample.image)).permute(2, 0, 1),
            truth=truth,
            normal=torch.from_numpy(normal).permute(2, 0, 1),
            focal=torch.tensor(sample.intrinsics[0, 0], dtype=torch.float32),
            sensor=clean * noise.exp(),
            confidence=confidence,
            clean=clean,
            patches=torch.from_numpy(augmentation.rectangles(rng, _PATCHES, *_PATCH_SIDES)),
            exact=torch.tensor(exact),
            replayed=torch.tensor(replayed),
        )
