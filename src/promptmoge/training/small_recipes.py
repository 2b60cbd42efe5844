"""The recipes that make S and its error heads."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from promptmoge.training.recipes import CROPS_PER_FRAME, Recipe
from promptmoge.types.exceptions import InputError

_MIN_CELLS = 8


@dataclass(frozen=True, kw_only=True)
class OnCropsRecipe(Recipe):
    """What both recipes need to know of their crops."""

    data: tuple[Path, ...] = ()
    """Your own posed scans, whose multi-view depth is the truth; or data sets with both readings and truth."""
    start_from: Path | None = None
    """The weights to start from: S for the packaged ones, or a model folder."""
    real_share: float = 1 / 3
    """The share of steps that take their crops from `data`. The others take rendered scenes."""
    textures: Path | None = None
    """A folder of photos to use as textures beside the procedural ones."""
    sensor: Path | None = None
    """A folder from `train sensor`, to run on rendered scenes in place of the hand-written photo-guided simulator."""
    batch_size: int = 8
    """Crops in each step."""
    cells: int = 48
    """A crop's side, in sensor cells."""
    crops_per_frame: int = CROPS_PER_FRAME
    """How often a rendered frame is used. More lets the workers keep up with a GPU."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cells < _MIN_CELLS:
            raise InputError(f"training needs crops of at least {_MIN_CELLS} cells")


@dataclass(frozen=True, kw_only=True)
class Small(OnCropsRecipe):
    """Train S on scenes that are rendered on the fly, and on real scans."""

    steps: int = 20_000
    """Optimiser steps in all."""
    learning_rate: float = 1.1e-3
    """Peak rate: reached after 100 steps, held for 20 % of the run, then lowered linearly to nothing."""
    widths: tuple[int, ...] = (32, 48, 64, 96, 128, 128)
    """Channels at each level of the network, fine to coarse."""
    validation_batches: int = 24
    """Batches of unseen scenes in each validation, and as many of held-out real frames."""
    kept_share: float = 0.0
    """The share of the starting weights that is mixed back into the result, which limits forgetting."""
    cuda_graphs: bool = False
    """Replay each step as CUDA graphs, which spares thousands of kernel launches. It has not yet run on a GPU."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.widths) < 2 or self.widths[0] < 2:
            raise InputError("training needs two widths, the first at least 2")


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
    kept_share: tyro.conf.Suppress[float] = 0.0  # the depth does not change
    cuda_graphs: tyro.conf.Suppress[bool] = False
