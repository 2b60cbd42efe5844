"""`promptmoge convert`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from promptmoge.types.exceptions import InputError

_SENSOR_SIDES, _MAX_PHOTO_SIDE, _TOKENS = (16, 640), 4096, (4, 3600)


@dataclass(frozen=True, kw_only=True)
class Convert:
    """Export a model for a device, and check what was saved against PyTorch."""

    format: Literal["onnx", "coreml"]
    """ONNX takes S. Core ML takes S, A, B and what compress makes."""
    out: Path
    """The folder to write to."""
    model: str = "S"
    """S, A, B, a checkpoint, or a model folder."""
    photo: tuple[int, int] = (1440, 1920)
    """Height and width of the photo, and of S's result. Core ML takes the nearest multiple of 4 × the grid."""
    sensor: tuple[int, int] = (192, 256)
    """Height and width of the sensor's grid."""
    tokens: int = 1200
    """The encoder's resolution, for A and B."""
    int8_weights: bool = True
    """Store the weights of A's and B's Neural Engine stages in 8 bits, as the report does, if that costs little."""
    base: str | None = None
    """MoGe-3's model.pt, for A and B; by default from the Hugging Face hub."""

    def _check(self) -> None:
        shortest, longest = _SENSOR_SIDES
        if not all(shortest <= side <= longest for side in self.sensor):
            raise InputError(f"--sensor must have sides from {shortest} to {longest}")
        if not max(self.sensor) <= max(self.photo) <= _MAX_PHOTO_SIDE:
            raise InputError(f"--photo must be no smaller than --sensor, with sides up to {_MAX_PHOTO_SIDE}")
        if not _TOKENS[0] <= self.tokens <= _TOKENS[1]:
            raise InputError(f"--tokens must be from {_TOKENS[0]} to {_TOKENS[1]}")

    def run(self) -> None:
        self._check()

        from promptmoge.device.convert import Settings, convert
        from promptmoge.inference.loading import read_plain

        settings = Settings(self.photo, self.sensor, self.tokens, self.int8_weights)
        checked = convert(read_plain(self.model, self.base), self.format, self.out, settings)["checked"]
        print(f"Depth differs from PyTorch's by {checked['difference']:.4%} (median) on the self-test's frame")
        if "int8_cost" in checked:
            outcome = "they are used" if checked["int8_weights"] else "that is too much, so the weights stay float16"
            print(f"int8 weights move PyTorch's own depth by {checked['int8_cost']:.4%} (median); {outcome}")
        if "peak" in checked:
            print(
                f"The packages take {checked['operations']:,} operations and {checked['gflops']:.1f} GFLOPs, "
                f"and their largest value is {checked['peak']:.0f}"
            )
        print(f"Wrote the export to {self.out}")
