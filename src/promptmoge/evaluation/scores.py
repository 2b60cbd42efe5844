"""Every frame's measures, and their summaries."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from promptmoge.evaluation.measures import Measured

_RESAMPLES = 4000  # puts the interval's ends within about 2 % of its width


class Change(NamedTuple):
    """In per cent of the reference's value, with its 95 % interval if there are several rooms."""

    percent: float
    low: float | None
    high: float | None


def _bootstrap_interval(sums: np.ndarray) -> tuple[float, float]:
    """The 95 % percentile interval of the change, from [rooms, 2] sums of the method's and the reference's values."""
    rooms = len(sums)
    counts = np.random.default_rng(0).multinomial(rooms, [1 / rooms] * rooms, _RESAMPLES)  # [resamples, rooms]
    method, reference = (counts @ sums).T
    low, high = 100 * np.quantile(method / np.maximum(reference, 1e-12), (0.025, 0.975)) - 100
    return float(low), float(high)


class Scores:
    def __init__(self) -> None:
        self.rooms: dict[str, str] = {}  # by frame
        # By condition and method, then by frame, then by measure.
        self.frames = defaultdict[tuple[str, str], dict[str, dict[str, Measured]]](dict)

    def _column(self, condition: str, method: str, measure: str) -> dict[str, Measured]:
        frames = self.frames.get((condition, method), {})
        return {frame: found[measure] for frame, found in frames.items() if measure in found}

    def mean(self, condition: str, method: str, measure: str, pooled: bool = False) -> float | None:
        """Over frames, or with `pooled` over all their pixels."""
        column = self._column(condition, method, measure)
        if not column:
            return None
        values, pixels = np.array(list(column.values())).T
        if not pooled:
            return float(values.mean())
        if measure == "RMSE":
            return float(np.sqrt(np.average(values**2, weights=pixels)))
        return float(np.average(values, weights=pixels))

    def change(self, condition: str, method: str, reference: str, measure: str) -> Change | None:
        """Paired on the frames that both have. A cluster bootstrap, since one room's frames are much alike."""
        of_method = self._column(condition, method, measure)
        of_reference = self._column(condition, reference, measure)
        by_room = defaultdict[str, np.ndarray](lambda: np.zeros(2))
        for frame in sorted(of_method.keys() & of_reference.keys()):
            by_room[self.rooms[frame]] += (of_method[frame].value, of_reference[frame].value)
        sums = np.array(list(by_room.values())).reshape(-1, 2)  # [rooms, 2]
        method_total, reference_total = sums.sum(0)
        if not reference_total:
            return None
        percent = float(100 * method_total / reference_total - 100)
        return Change(percent, *_bootstrap_interval(sums)) if len(sums) > 1 else Change(percent, None, None)
