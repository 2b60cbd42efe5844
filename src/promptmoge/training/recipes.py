"""Training recipes. Nothing heavy is imported, so that the command line can list them quickly."""

from dataclasses import dataclass
from pathlib import Path

from promptmoge.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What the trainer needs of every recipe."""

    steps: int
    """Optimiser steps in all."""
    batch_size: int
    """Samples in each step."""
    seed: int = 0
    """Fixes the initial weights and all data."""
    workers: int = 0
    """Processes that make data; 0 makes it in the training process. A GPU needs one on every core."""
    validate_every: int = 1000
    """Steps between validations."""
    save_every: int = 200
    """Steps between checkpoints."""

    def __post_init__(self) -> None:
        least = {"steps": 1, "batch_size": 1, "validate_every": 1, "save_every": 1, "workers": 0, "seed": 0}
        for name, bound in least.items():
            if getattr(self, name) < bound:
                raise InputError(f"{name} must be at least {bound}")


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
        if self.cells < 8 or len(self.widths) < 2 or self.validation_batches < 1 or not self.learning_rate > 0:
            raise InputError("training needs 8 cells, two widths, one validation batch and a positive learning rate")
