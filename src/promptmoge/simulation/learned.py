"""Draws readings from a learned sensor. Its network gives each cell a distribution, and smooth noise picks from it."""

import math

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from promptmoge.models.sensor import SensorModel
from promptmoge.simulation.sensor import BEAMS, Grid, Reading, densified

INTEGRATED_BEAMS = (23, 30)  # what ARKit's map, made of several pulses, behaves like
_RETURN_CHANCE = 0.97  # of a beam; the report's figures, like the next
_DARK, _DARK_CHANCE = 0.15 * 255, 0.4
_FAR, _FAR_CHANCE = 4.5, 0.3  # metres
_MAX_LOG_RATIO = 2.0


def _beam_places(rng: Generator, grid: tuple[int, ...], lattice: Grid) -> tuple[np.ndarray, np.ndarray]:
    """[N] rows and columns of a triangular lattice that is slightly stretched and turned about the centre."""
    height, width = grid
    row, column = np.indices(lattice).reshape(2, -1)
    across = ((column + 0.5) / lattice[1] - 0.5) * width
    down = ((row + 0.25 + column % 2 / 2) / lattice[0] - 0.5) * height
    places = (across + 1j * down) * rng.uniform(0.95, 1.05) * np.exp(1j * np.radians(rng.uniform(-3, 3)))
    rows = (places.imag + height / 2).astype(int).clip(0, height - 1)
    columns = (places.real + width / 2).astype(int).clip(0, width - 1)
    return rows, columns


def _beam_returns(rng: Generator, truth: np.ndarray, photo: np.ndarray, lattice: Grid) -> np.ndarray:
    """[h, w] the truth as the beams return it, with 0 between them."""
    y, x = _beam_places(rng, truth.shape, lattice)
    dy, dx = np.indices((3, 3)).reshape(2, -1)
    footprints = np.pad(truth, 1, "edge")[y[:, None] + dy, x[:, None] + dx]  # [N, 9]
    any_part = footprints[np.arange(len(y)), rng.integers(9, size=len(y))]
    depth = np.where(rng.random(len(y)) < 0.5, any_part, np.median(footprints, 1))

    is_dark = photo[y, x].mean(1) < _DARK
    chance = _RETURN_CHANCE * np.where(is_dark, _DARK_CHANCE, 1) * np.where(depth > _FAR, _FAR_CHANCE, 1)
    returned = rng.random(len(y)) < chance
    beams = np.zeros_like(truth)
    beams[y, x] = depth * returned if returned.any() else depth
    return beams


def network_inputs(
    rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid, lattice: Grid | None
) -> list[Tensor]:
    """What `SensorModel` takes, with no batch axis. The truth must have some known pixel."""
    photo = cv2.resize(image, grid[::-1], interpolation=cv2.INTER_AREA)
    known = cv2.resize((truth > 0).astype(np.float32), grid[::-1], interpolation=cv2.INTER_AREA) > 0.5
    start = cv2.resize(densified(truth), grid[::-1], interpolation=cv2.INTER_AREA)
    if lattice:
        beams = _beam_returns(rng, start, photo, lattice)
        start, known = densified(beams), beams > 0
    return [
        torch.from_numpy(start)[None],
        torch.from_numpy(known)[None].float(),
        torch.from_numpy(photo).permute(2, 0, 1) / 255,
    ]


def _uniform_field(rng: Generator, grid: Grid, blur: float) -> Tensor:
    """[1, 1, h, w], uniform in 0–1 at every cell, and alike in cells closer than `blur`."""
    margin = math.ceil(3 * blur)
    kernel = cv2.getGaussianKernel(2 * margin + 1, blur)
    kernel = kernel / np.linalg.norm(kernel)
    noise = cv2.sepFilter2D(rng.standard_normal(np.add(grid, 2 * margin)), -1, kernel, kernel)
    return torch.special.ndtr(torch.from_numpy(noise[margin:-margin, margin:-margin]).float())[None, None]


@torch.no_grad()
def draw(model: SensorModel, rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid) -> Reading:
    """A dense model gives ARKit's map; one of the beam form gives what a single pulse of 112 beams would."""
    config = model.config
    lattice = BEAMS if config.form == "beams" else None
    start, known, photo = (x[None] for x in network_inputs(rng, truth, image, grid, lattice))
    answer = model(start, known, photo)

    # Inverse-transform sampling from smooth fields, so that neighbouring cells draw alike.
    confidence_draw = _uniform_field(rng, grid, config.confidence_blur)
    outlier_draw = _uniform_field(rng, grid, config.confidence_blur)
    centred_draw = _uniform_field(rng, grid, config.noise_blur) - 0.5
    confidence = (confidence_draw > answer.confidence.softmax(1).cumsum(1)[:, :2]).sum(1, keepdim=True)
    log_weights, shifts, scales = answer.given(confidence)  # [1, 2, h, w] the core, then the outliers
    laplace = -centred_draw.sign() * (1 - 2 * centred_draw.abs()).clamp(min=1e-4).log()
    is_outlier = outlier_draw < log_weights[:, 1:].exp()
    log_ratio = (shifts + scales * laplace).gather(1, is_outlier.long())
    depth = start * log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    return Reading(depth[0, 0].numpy(), confidence[0, 0].byte().numpy())
