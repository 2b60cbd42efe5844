"""Textures: procedural patterns, and crops of photos from a folder."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from promptmoge.simulation.randomness import log_uniform, random_colour, smooth_noise
from promptmoge.types.exceptions import InputError

SIZE = 256  # texels along a side; a power of two, so that it halves evenly and wraps with a bit mask
LEVELS = 7  # of the mipmap, down to 4 texels
_PHOTO_SHARE = 0.4  # of the textures, when there are photos
TEXTURE_COUNT = 768  # few enough to cache, and every material tints and scales its own


def _paint(rng: Generator) -> list[float]:
    return (255 * random_colour(rng)).tolist()


def _two_tone(rng: Generator, mix: np.ndarray) -> np.ndarray:
    """[H, W, 3]: two random colours, blended by the [H, W] `mix`."""
    first, second = np.array(_paint(rng)), np.array(_paint(rng))
    return first + np.clip(mix, 0, 1)[..., None] * (second * rng.choice([0.3, 1]) - first)


def _clouds(rng: Generator) -> np.ndarray:
    """Fractal noise of five octaves."""
    roughness = rng.uniform(-0.3, 0.8)
    noise = np.sum([smooth_noise(rng, (SIZE, SIZE), period) * period**roughness for period in (1, 3, 9, 27, 81)], 0)
    return _two_tone(rng, 0.5 + noise / noise.std() * log_uniform(rng, 0.15, 2))


def _grain(rng: Generator) -> np.ndarray:
    """Wood: noise stretched along one axis."""
    fibres = cv2.resize(smooth_noise(rng, (SIZE, SIZE // 16), 2), (SIZE, SIZE))
    return _two_tone(rng, 0.5 + 0.3 * fibres)


def _stripes(rng: Generator) -> np.ndarray:
    """Stripes, checks and tiles."""
    phase = np.arange(SIZE) / rng.choice([8, 16, 32, 64, 128]) % 1
    line = (phase < rng.choice([0.06, 0.15, 0.5])).astype(np.float32)
    across, down = np.meshgrid(line, line)
    stripes, tiles, checks = across, np.maximum(across, down), np.abs(across - down)
    return _two_tone(rng, (stripes, tiles, checks)[rng.integers(3)])


def _dead_leaves(rng: Generator) -> np.ndarray:
    """Overlapping shapes that look like occlusions but have no depth: prints, packaging and, when small, gravel."""
    picture = np.full((SIZE, SIZE, 3), _paint(rng), np.uint8)
    largest = log_uniform(rng, 5, 120)
    palette = np.array([_paint(rng) for _ in range(rng.integers(1, 9))])
    count = int(min(1500, rng.uniform(0.2, 6) * (SIZE / largest) ** 2)) + 2
    for _ in range(count):
        centre = rng.uniform(0, SIZE, 2)
        axes = largest * rng.uniform(0.1, 1, 2) + 1
        colour = (palette[rng.integers(len(palette))] * rng.uniform(0.4, 1.4)).tolist()
        frame = (centre.tolist(), axes.tolist(), rng.choice([0, rng.uniform(0, 180)]))
        if rng.random() < 0.5:
            cv2.ellipse(picture, frame, colour, -1, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(picture, cv2.boxPoints(frame).astype(np.int32), colour, cv2.LINE_AA)
    return picture


def _lettering(rng: Generator) -> np.ndarray:
    picture = np.full((SIZE, SIZE, 3), _paint(rng), np.uint8)
    top = 0
    while top < SIZE:
        scale = log_uniform(rng, 0.3, 2.5)
        top += int(32 * scale * rng.uniform(1, 2))
        text = "".join(map(chr, rng.integers(48, 123, rng.integers(3, 30))))
        corner = (int(rng.integers(60)), top)
        thickness = 1 + int(2 * scale)
        cv2.putText(picture, text, corner, cv2.FONT_HERSHEY_SIMPLEX, scale, _paint(rng), thickness, cv2.LINE_AA)
    return picture


def _photo_crop(rng: Generator, path: Path) -> np.ndarray:
    photo = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    if photo is None:
        raise InputError(f"{path}: not a readable picture")
    side = max(1, int(min(photo.shape[:2]) * rng.uniform(0.5, 1)))
    top, left = (rng.integers(extent - side + 1) for extent in photo.shape[:2])
    return cv2.resize(photo[top : top + side, left : left + side], (SIZE, SIZE), interpolation=cv2.INTER_AREA)


def find_photos(folder: Path) -> tuple[Path, ...]:
    photos = tuple(sorted(p for p in folder.rglob("[!.]*") if p.suffix.lower() in (".jpg", ".jpeg", ".png")))
    if not photos:
        raise InputError(f"{folder}: no JPEG or PNG textures there")
    return photos


@lru_cache(TEXTURE_COUNT)
def texture(number: int, photos: tuple[Path, ...] = ()) -> np.ndarray:
    """Texture `number` as [2 × SIZE, SIZE, 3] bytes: its mipmap levels, each below the one before."""
    rng = np.random.default_rng(number)
    if photos and rng.random() < _PHOTO_SHARE:
        # Choosing the subfolder first keeps a large collection of one kind from crowding out the others.
        folders = sorted({photo.parent for photo in photos})
        folder = folders[rng.integers(len(folders))]
        siblings = [photo for photo in photos if photo.parent == folder]
        level = _photo_crop(rng, siblings[rng.integers(len(siblings))])
    else:
        patterns = (_clouds, _clouds, _grain, _stripes, _dead_leaves, _dead_leaves, _lettering)
        pattern = patterns[rng.integers(len(patterns))]
        level = np.clip(pattern(rng), 0, 255).astype(np.uint8)
    mipmap = np.zeros((2 * SIZE, SIZE, 3), np.uint8)
    for _ in range(LEVELS):
        side = len(level)
        mipmap[2 * (SIZE - side) : 2 * SIZE - side, :side] = level
        level = cv2.resize(level, (side // 2, side // 2), interpolation=cv2.INTER_AREA)
    return mipmap
