"""`promptmoge convert`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from promptmoge.types.exceptions import InputError


@dataclass(frozen=True, kw_only=True)
class Convert:
    """Export a model for a device, and check what was saved against PyTorch."""

    format: Literal["onnx", "coreml"]
    """ONNX takes S. Core ML takes S, A, B and what compress makes."""
    out: Path
    """The folder to write to."""
    model: str = "S"
    """S, A, B, a checkpoint, or a model folder."""
    base: str | None = None
    """MoGe-3's model.pt, for A and B; by default from the Hugging Face hub."""
    photo: tuple[int, int] = (1440, 1920)
    """Height and width of the photo, and of S's result."""
    sensor: tuple[int, int] = (192, 256)
    """Height and width of the sensor's grid."""
    tokens: int = 1200
    """The encoder's resolution, for A and B."""

    def run(self) -> None:
        if not (16 <= min(self.sensor) <= max(self.sensor) <= min(640, max(self.photo)) and max(self.photo) <= 4096):
            raise InputError(
                "--sensor must have sides from 16 to 640, and --photo be no smaller, with sides up to 4096"
            )
        if not 4 <= self.tokens <= 3600:
            raise InputError("--tokens must be from 4 to 3600")

        from promptmoge.device.convert import convert
        from promptmoge.inference.loading import read_plain

        model = read_plain(self.model, self.base)
        checked = convert(model, self.format, self.out, self.photo, self.sensor, self.tokens)["checked"]
        print(f"Depth differs from PyTorch's by {checked['difference']:.4%} (median) on the self-test's frame")
        if "peak" in checked:
            print(f"The packages take {checked['gflops']:.1f} GFLOPs, and their largest value is {checked['peak']:.0f}")
        print(f"Wrote the export to {self.out}")
