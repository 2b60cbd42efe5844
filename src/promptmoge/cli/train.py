"""`promptmoge train`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

import tyro

from promptmoge.training.recipes import Small


@dataclass(frozen=True, kw_only=True)
class Train(Small):
    """Train a model. The same command again resumes a run that was stopped."""

    recipe: tyro.conf.Positional[Literal["small"]]
    """small makes S, from scenes that are rendered on the fly."""
    out: Path
    """The folder for the model and its checkpoint."""
    device: str = "auto"
    """auto, cpu, cuda or mps."""

    def run(self) -> None:
        from promptmoge.models.precision import pick_device
        from promptmoge.training.small import SmallTask
        from promptmoge.training.trainer import train

        recipe = Small(**{field.name: getattr(self, field.name) for field in fields(Small)})
        train(SmallTask(recipe, pick_device(self.device)), recipe, self.out)
        print(f"Wrote the model to {self.out}")
