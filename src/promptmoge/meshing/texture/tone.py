"""Highlight roll-off. Levelled to one exposure, a room's sunlit side is brighter than a byte can hold."""

import numpy as np

from promptmoge.geometry.compiled import kernel

_KNEE = 128  # 8-bit levels; darker colours stay as they are
_UNCLIPPED_SHARE = 0.98  # of the vertices; lamps and windows may still clip


def white_point(colours: np.ndarray) -> float:
    """The level of [V, 3] levelled colours that is to become 255."""
    return max(float(np.quantile(colours.max(1), _UNCLIPPED_SHARE)), 255.0)


@kernel
def tone_map(sums: np.ndarray, white: float, colours: np.ndarray) -> None:
    """Writes [N, 3] bytes for the rows of [N, 4] weighted colours and weights that have any weight.

    Above the knee this is Reinhard's extended curve, on the brightest channel so that hues stay. For a `white` of 255
    it changes nothing.
    """
    headroom = 255 - _KNEE
    limit = (white - _KNEE) / headroom
    for number in range(len(sums)):
        if sums[number, 3] <= 0:
            continue
        gain = 1 / sums[number, 3]
        peak = gain * max(sums[number, 0], sums[number, 1], sums[number, 2])
        if peak > _KNEE:
            excess = (peak - _KNEE) / headroom
            gain *= (_KNEE + headroom * excess * (1 + excess / limit**2) / (1 + excess)) / peak
        for channel in range(3):
            colours[number, channel] = min(gain * sums[number, channel] + 0.5, 255)
