"""The motions that a scan's photos show, whatever its poses say."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from promptmoge.reconstruction.poses.comparison import Fit, compare
from promptmoge.reconstruction.poses.features import match, register
from promptmoge.reconstruction.poses.keyframe import Keyframe
from promptmoge.reconstruction.poses.pairs import Pair
from promptmoge.reconstruction.workers import in_parallel


class Measurement(NamedTuple):
    motion: np.ndarray  # [4, 4] from the earlier frame's axes to the later's
    inliers: np.ndarray  # [M, 2] numbers of the features in each frame
    depth_ratio: float  # the later frame's depth over what the earlier predicts
    fit: Fit  # features can follow a passer-by or a repeated pattern, so all pixels get a say

    def rescaled(self, first: float, second: float) -> "Measurement":
        """Once each frame's depth has been multiplied."""
        motion = self.motion.copy()
        motion[:3, 3] *= first
        return self._replace(motion=motion, depth_ratio=self.depth_ratio * second / first)


def measure(first: Keyframe, second: Keyframe) -> Measurement | None:
    if first.repeats(second):
        return None
    found = register(first.features, second.features, match(first.features, second.features))
    if found is None:
        return None
    similarity = np.diag([*[found.depth_ratio] * 3, 1]) @ found.motion
    return Measurement(*found, compare(first, second, similarity))


def measure_pairs(frames: list[Keyframe], pairs: Iterable[Pair]) -> dict[Pair, Measurement]:
    def measure_pair(pair: Pair) -> tuple[Pair, Measurement | None]:
        return pair, measure(frames[pair[0]], frames[pair[1]])

    return {pair: found for pair, found in in_parallel(measure_pair, sorted(pairs)) if found}
