"""Every frame's measures, and their summaries."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from promptmoge.evaluation.measures import Measured

_RESAMPLES = 4000


class Change(NamedTuple):
    """In per cent of the reference's value, with its 95 % interval if there are several rooms."""

    percent: float
    low: float | None
    high: float | None


class Scores:
    def __init__(self) -> None:
        self.rooms: dict[str, str] = {}  # by frame
        self.frames = defaultdict[tuple[str, str], dict[str, dict[str, Measured]]](dict)  # by condition and method

    def _column(self, condition: str, method: str, measure: str) -> dict[str, Measured]:
        frames = self.frames.get((condition, method), {})
        return {frame: found[measure] for frame, found in frames.items() if measure in found}

    def mean(self, condition: str, method: str, measure: str, pooled: bool = False) -> float | None:
        """Over frames, or with `pooled` over all their pixels."""
        if not (column := self._column(condition, method, measure)):
            return None
        (values, pixels), power = np.array(list(column.values())).T, 2 if pooled and measure == "RMSE" else 1
        return float(np.average(values**power, weights=pixels if pooled else None) ** (1 / power))

    def change(self, condition: str, method: str, reference: str, measure: str) -> Change | None:
        """Paired on the frames that both have. Rooms are resampled, since one room's frames are much alike."""
        ours, theirs = (self._column(condition, name, measure) for name in (method, reference))
        by_room = defaultdict[str, np.ndarray](lambda: np.zeros(2))
        for frame in sorted(ours.keys() & theirs.keys()):
            by_room[self.rooms[frame]] += (ours[frame].value, theirs[frame].value)
        sums = np.array(list(by_room.values())).reshape(-1, 2)
        if not sums[:, 1].any():
            return None
        draws = np.random.default_rng(0).multinomial(len(sums), [1 / len(sums)] * len(sums), _RESAMPLES) @ sums
        ratios = draws[:, 0] / np.maximum(draws[:, 1], 1e-12)
        low, high = (100 * np.quantile(ratios, (0.025, 0.975)) - 100).tolist() if len(sums) > 1 else (None, None)
        return Change(float(100 * sums[:, 0].sum() / sums[:, 1].sum() - 100), low, high)
