"""The recipes that make S and its error heads."""

from dataclasses import dataclass
from pathlib import Path

from promptmoge.training.recipes import Recipe
from promptmoge.types.exceptions import InputError


@dataclass(frozen=True, kw_only=True)
class Small(Recipe):
    """Train S on scenes that are rendered on the fly."""

    steps: int = 20_000
    """Optimiser steps in all."""
    batch_size: int = 8
    """Crops in each step."""
    cells: int = 48
    """A crop's side, in sensor cells."""
    learning_rate: float = 1.1e-3
    """Peak rate: reached after 100 steps, held for 20 % of the run, then lowered linearly to nothing."""
    widths: tuple[int, ...] = (32, 48, 64, 96, 128, 128)
    """Channels at each level of the network, fine to coarse."""
    validation_batches: int = 24
    """Batches of unseen scenes in each validation."""
    textures: Path | None = None
    """A folder of photos to use as textures beside the procedural ones."""
    start_from: Path | None = None
    """A model folder whose weights to start from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cells < 8 or len(self.widths) < 2 or self.widths[0] < 2:
            raise InputError("training needs 8 cells and two widths, the first at least 2")


@dataclass(frozen=True, kw_only=True)
class Errors(Small):
    """Add the two error heads to a trained S, and calibrate them. Its depth does not change."""

    steps: int = 3000
    """Optimiser steps in all."""
    learning_rate: float = 6e-3
    """Peak rate."""
    validation_batches: int = 100
    """Unseen frames, each under three sensors: half to calibrate on, and half to check."""
    validate_every: int = 3000
    """Steps between calibrations."""
