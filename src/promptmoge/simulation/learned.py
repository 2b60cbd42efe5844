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


def _struck(rng: Generator, truth: np.ndarray, photo: np.ndarray, lattice: Grid) -> np.ndarray:
    """The truth as a slightly turned and stretched lattice of beams returns it, with 0 between them."""
    row, column = np.indices(lattice).reshape(2, -1)
    places = ((column + 0.5) / lattice[1] - 0.5) * truth.shape[1] + 1j * (
        (row + 0.25 + column % 2 / 2) / lattice[0] - 0.5
    ) * truth.shape[0]
    places = places * rng.uniform(0.95, 1.05) * np.exp(1j * np.radians(rng.uniform(-3, 3)))
    y, x = (
        (part + side / 2).astype(int).clip(0, side - 1)
        for part, side in zip((places.imag, places.real), truth.shape, strict=True)
    )
    dy, dx = np.indices((3, 3)).reshape(2, -1)
    footprints = np.pad(truth, 1, "edge")[y[:, None] + dy, x[:, None] + dx]
    any_part = footprints[np.arange(len(y)), rng.integers(9, size=len(y))]
    depth = np.where(rng.random(len(y)) < 0.5, any_part, np.median(footprints, 1))
    returned = 0.97 * np.where(photo[y, x].mean(1) < 0.15 * 255, 0.4, 1) * np.where(depth > 4.5, 0.3, 1)
    kept = rng.random(len(y)) < returned
    beams = np.zeros_like(truth)
    beams[y, x] = depth * (kept | ~kept.any())
    return beams


def network_inputs(
    rng: Generator, truth: np.ndarray, image: np.ndarray, grid: Grid, lattice: Grid | None
) -> list[Tensor]:
    """What `SensorModel` takes, with no batch axis. The truth must have some known pixel."""
    photo = cv2.resize(image, grid[::-1], interpolation=cv2.INTER_AREA)
    known = cv2.resize((truth > 0).astype(np.float32), grid[::-1], interpolation=cv2.INTER_AREA) > 0.5
    start = cv2.resize(densified(truth), grid[::-1], interpolation=cv2.INTER_AREA)
    if lattice:
        beams = _struck(rng, start, photo, lattice)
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
    inputs = [x[None] for x in network_inputs(rng, truth, image, grid, BEAMS if config.form == "beams" else None)]
    answer = model(*inputs)
    doubt, stray, noise = (
        _uniform_field(rng, grid, blur) for blur in (config.confidence_blur,) * 2 + (config.noise_blur,)
    )
    confidence = (doubt > answer.confidence.softmax(1).cumsum(1)[:, :2]).sum(1, keepdim=True)
    log_weights, shifts, scales = answer.given(confidence)
    laplace = -(noise - 0.5).sign() * (1 - 2 * (noise - 0.5).abs()).clamp(min=1e-4).log()
    log_ratio = (shifts + scales * laplace).gather(1, (stray < log_weights[:, 1:].exp()).long())
    return Reading((inputs[0] * log_ratio.clamp(-2, 2).exp())[0, 0].numpy(), confidence[0, 0].byte().numpy())
