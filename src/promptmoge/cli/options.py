"""What the commands that run a model share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from promptmoge.core.frame import Frame
    from promptmoge.inference.prediction import Prediction


@dataclass(frozen=True, kw_only=True)
class ModelCommand:
    out: Path = Path("out")
    """The folder to write to."""
    model: str = "S"
    """S, L, A, B, MoGe-3, a checkpoint, or a trained model's folder."""
    base: str | None = None
    """MoGe-3's model.pt, for L, A and B; by default from the Hugging Face hub."""
    device: str = "auto"
    """auto, cpu, cuda or mps."""
    precision: Literal["float32", "bfloat16"] | None = None
    """By default the fastest that is safe on the device."""

    def predict(self, frame: "Frame", **options: Any) -> "Prediction":
        from promptmoge import infer, load_model

        model = load_model(self.model, self.base, self.device, self.precision)
        prediction = infer(model, frame.image, frame.depth, frame.confidence, intrinsics=frame.intrinsics, **options)
        if frame.intrinsics is not None:
            prediction.report.intrinsics_source = frame.intrinsics_source
        return prediction

    def write(self, frame: "Frame", prediction: "Prediction", **details: Any) -> None:
        from promptmoge.io.results import FILES, write_result

        record = write_result(self.out, frame, prediction, {"model": Path(self.model).name, **details})
        camera = ", ".join(f"{name} {value:.1f}" for name, value in record["intrinsics"].items())
        print(f"{record['width']}x{record['height']} depth ({record['units']}), {record['points']:,} points")
        if record["measured"]:
            note = f"{record['confident']:.0%} confident" if record["confidence_given"] else "no confidence given"
            print(f"Sensor: readings on {record['coverage']:.0%} of its grid, {note}")
        print(f"Intrinsics ({record['intrinsics_source']}): {camera}")
        print(f"Wrote {', '.join(FILES)} to {self.out}")
