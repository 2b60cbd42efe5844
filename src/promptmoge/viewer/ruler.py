"""One tab's measurements."""

import csv
import io
from typing import NamedTuple

import numpy as np

from promptmoge.viewer.layers import Layer, Shown
from promptmoge.viewer.picking import FINEST, distance_bound, pick

_SAME_CLICK = 0.006  # radians: a hand moves a pixel or two in a double click


class Measurement(NamedTuple):
    ends: np.ndarray  # [2, 3]
    bound: float | None
    name: str  # of the frame, or of the whole
    layer: str
    measured: bool  # false if the scale is a model's guess

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.ends[1] - self.ends[0]))

    def __str__(self) -> str:
        margin = "" if self.bound is None else f" ± {self.bound:.3f}"
        return f"{self.length:.3f}{margin} m{'' if self.measured else ' (guessed)'}"


class Ruler:
    def __init__(self) -> None:
        self.measurements: list[Measurement] = []
        self.first_end: np.ndarray | None = None
        self._last_ray = np.full((2, 3), np.inf)

    def click(self, shown: Shown, name: str, layer: Layer, origin: np.ndarray, direction: np.ndarray) -> None:
        """`layer` is the one called `name`, as it is cut. A second click on the same spot is ignored."""
        ray = np.stack([origin, direction])
        is_repeat = np.abs(ray - self._last_ray).max() < _SAME_CLICK
        self._last_ray = ray
        if is_repeat or (point := pick(layer, origin, direction)) is None:
            return
        if self.first_end is None:
            self.first_end = point
        elif np.linalg.norm(point - self.first_end) >= FINEST:
            ends, self.first_end = np.stack([self.first_end, point]), None
            self.measurements.append(Measurement(ends, distance_bound(layer, ends), shown.name, name, shown.measured))

    def cancel(self) -> None:
        """Forgets a first click."""
        self.first_end, self._last_ray = None, np.full((2, 3), np.inf)

    def undo(self) -> None:
        if self.first_end is None and self.measurements:
            self.measurements.pop()
        self.cancel()

    def clear(self) -> None:
        self.measurements = []
        self.cancel()

    def on(self, shown: Shown | None, layer: str) -> dict[int, Measurement]:
        """Those that were made on this layer of this frame or whole, by their number in the list."""
        numbered = enumerate(self.measurements, 1)
        return {n: m for n, m in numbered if shown and (m.name, m.layer) == (shown.name, layer)}

    def csv(self) -> bytes:
        text = io.StringIO()
        table = csv.writer(text)
        table.writerow(["number", "length_m", "bound_90_m", "name", "layer", "scale"])
        for number, each in enumerate(self.measurements, 1):
            bound = "" if each.bound is None else f"{each.bound:.4f}"
            is_formula = each.name.lstrip().startswith(("=", "+", "-", "@"))  # which a spreadsheet would run
            name = f"'{each.name}" if is_formula else each.name
            scale = "measured" if each.measured else "guessed"
            table.writerow([number, f"{each.length:.4f}", bound, name, each.layer, scale])
        return text.getvalue().encode()
