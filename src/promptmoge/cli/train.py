"""`promptmoge train` and `promptmoge compress`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import tyro

from promptmoge.io.atomic import require_folder
from promptmoge.training.recipes import Compression, Miniature, Paper, Proof, Recipe, Sensor
from promptmoge.training.small_recipes import Errors, Small

if TYPE_CHECKING:
    from promptmoge.training.distributed import DistributedContext
    from promptmoge.training.task import Task

T = TypeVar("T", bound=Recipe)


@dataclass(frozen=True, kw_only=True)
class _Run:
    out: Path
    """The folder for the model and its checkpoints. The same command again resumes a run that was stopped."""
    device: str = "auto"
    """auto, cpu, cuda or mps."""

    def run(self) -> None:
        from promptmoge.training.distributed import DistributedContext

        require_folder(self.out)
        self.train(distributed := DistributedContext(self.device))
        if distributed.is_main_process:
            print(f"Wrote the result to {self.out}")

    def train(self, distributed: "DistributedContext") -> None:
        raise NotImplementedError

    def run_task(
        self, task: Callable[[T, "DistributedContext"], "Task"], kind: type[T], distributed: "DistributedContext"
    ) -> None:
        from promptmoge.training.trainer import claim, train

        claim(self.out)  # before the task reads or renders anything
        train(task(recipe := _recipe(self, kind), distributed), recipe, self.out)


def _recipe(command: "_Run", kind: type[T]) -> T:
    return kind(**{field.name: getattr(command, field.name) for field in fields(kind)})


@dataclass(frozen=True, kw_only=True)
class TrainSmall(_Run, Small):
    """Train S on scenes that are rendered on the fly."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.training.small import SmallTask

        self.run_task(SmallTask, Small, distributed)


@dataclass(frozen=True, kw_only=True)
class TrainErrors(_Run, Errors):
    """Give a trained S its two error heads, and calibrate them. Its depth does not change."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.training.uncertainty import ErrorsTask

        self.run_task(ErrorsTask, Errors, distributed)


@dataclass(frozen=True, kw_only=True)
class TrainSensor(_Run, Sensor):
    """Learn to simulate a sensor, from pairs of its readings and the truth."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.training.sensor import SensorTask

        self.run_task(SensorTask, Sensor, distributed)


@dataclass(frozen=True, kw_only=True)
class TrainPaper(_Run, Paper):
    """Make the report's model L from MoGe-3, or fine-tune L, A or B."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.inference.loading import read_moge
        from promptmoge.training.paper import train_paper

        train_paper(read_moge(self.model, self.base), _recipe(self, Paper), distributed, self.out)


@dataclass(frozen=True, kw_only=True)
class TrainMiniature(_Run, Miniature):
    """The report's recipe on a tiny model and rendered rooms, in a minute, with no download."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.experiments.proof import train_miniature

        train_miniature(_recipe(self, Miniature), distributed, self.out)


@dataclass(frozen=True, kw_only=True)
class TrainProof(_Run, Proof):
    """The report's recipe on facebook/dinov2-small, with ablations, compression and a table of results."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.experiments.proof import run_proof

        print(run_proof(_recipe(self, Proof), distributed, self.out))


@dataclass(frozen=True, kw_only=True)
class Compress(_Run, Compression):
    """Compress a prompted model into the report's A or B."""

    model: tyro.conf.Positional[str]
    """L, a checkpoint, or a folder that train made."""

    def train(self, distributed: "DistributedContext") -> None:
        from promptmoge.compression.compress import compress
        from promptmoge.inference.loading import read_moge

        ranges = compress(read_moge(self.model, self.base), _recipe(self, Compression), distributed, self.out)[
            "rescaling"
        ]
        print("Activations: " + ", ".join(f"{name} {value:.4g}" for name, value in ranges.items()))


RECIPES = {
    command.__name__.removeprefix("Train").lower(): command
    for command in (TrainSmall, TrainErrors, TrainPaper, TrainSensor, TrainMiniature, TrainProof)
}
