"""The last check of a scan's cameras: frames that the others contradict, and scans that contradict themselves."""

from collections import Counter

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from promptmoge.geometry.poses import inverse
from promptmoge.reconstruction.poses.comparison import Fit, compare
from promptmoge.reconstruction.poses.keyframe import Keyframe
from promptmoge.reconstruction.poses.pairs import Pair, in_sequence, revisits
from promptmoge.types.exceptions import InputError

_NEIGHBOUR_GAPS = (1, 2, 3)
_MAX_USUAL_CONFLICT = 0.15  # of the best quarter of pairs, which a passer-by leaves alone
_SLIVER = 0.2  # in less overlap than this, one pane of glass can make a contradiction
_MAX_DROPPED = 0.4
_MAX_FAILED_REVISITS, _MIN_REVISITS = 0.33, 4
_MIN_FRAMES_TO_EXPECT_OVERLAP = 8
CAUSES = "the poses, the intrinsics, the depth's unit or the pairing of photos and depth is wrong"


def few(count: int) -> int:
    """How many of a scan's frames may be left out in one piece."""
    return min(max(3, count // 10), (count - 1) // 2)


def _outvoted(fits: dict[Pair, Fit]) -> set[int]:
    """Frames that more partners contradict than bear out, worst first, since each also counts against the others."""
    partners: dict[int, dict[int, int]] = {}
    for (first, second), fit in fits.items():
        vote = 1 if fit.contradicts else -1
        partners.setdefault(first, {})[second] = partners.setdefault(second, {})[first] = vote
    against = Counter({frame: sum(votes.values()) for frame, votes in partners.items()})
    outvoted = set()
    while against and (worst := against.most_common(1)[0])[1] > 0:
        outvoted.add(worst[0])
        del against[worst[0]]
        against.subtract({other: vote for other, vote in partners[worst[0]].items() if other in against})
    return outvoted


def _cut_off(frames: list[Keyframe], fits: dict[Pair, Fit]) -> set[int]:
    """Runs of frames that agree among themselves, and that the frames around them contradict."""
    pieces = DisjointSet(range(len(frames)))
    for pair, fit in fits.items():
        if not fit.contradicts:
            pieces.merge(*pair)
    cut_off = set()
    for (first, second), fit in fits.items():
        if fit.contradicts and not pieces.connected(first, second):
            smaller = min(pieces.subset(first), pieces.subset(second), key=len)
            if len(smaller) > few(len(frames)):
                raise InputError(
                    f"the frames from {frames[second].name} on contradict those before, and neither photos nor "
                    "depth show how to rejoin them; tracking was probably lost there"
                )
            cut_off |= smaller
    return cut_off


def find_contradicted(frames: list[Keyframe], poses: np.ndarray, trust_scale: bool) -> set[int]:
    """The frames to leave out. Raises `InputError` if what remains would still disagree."""

    def overlapping(pairs: list[Pair]) -> dict[Pair, Fit]:
        fits = {(i, j): compare(frames[i], frames[j], inverse(poses[j]) @ poses[i]) for i, j in pairs}
        return {
            pair: fit for pair, fit in fits.items() if fit.overlaps and (fit.overlap > _SLIVER or not fit.contradicts)
        }

    near, far = overlapping(in_sequence(len(frames), _NEIGHBOUR_GAPS)), overlapping(revisits(frames, poses))
    if not near:
        step = np.median(np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1))
        ranges = step / np.median([frame.range for frame in frames])
        if not trust_scale and len(frames) >= _MIN_FRAMES_TO_EXPECT_OVERLAP and ranges > 2:
            raise InputError(f"no two frames overlap, and they are {step:,.0f} m apart; give the poses in metres")
        return set()

    dropped = _outvoted(near | far)
    dropped |= _cut_off(frames, {pair: fit for pair, fit in near.items() if dropped.isdisjoint(pair)})
    left = [fit.conflict for pair, fit in near.items() if dropped.isdisjoint(pair)]
    if len(dropped) > _MAX_DROPPED * len(frames) or (left and np.quantile(left, 0.25) > _MAX_USUAL_CONFLICT):
        usual = np.median([fit.conflict for fit in near.values()])
        raise InputError(f"neighbouring frames contradict each other over {usual:.0%} of what they share; {CAUSES}")
    returns = [pair for pair in far if dropped.isdisjoint(pair)]
    failed = [pair for pair in returns if far[pair].contradicts]
    if len(failed) >= max(_MIN_REVISITS, _MAX_FAILED_REVISITS * len(returns)):
        first, second = (frames[number].name for number in failed[0])
        raise InputError(
            f"where the scan returns to a place it contradicts itself, as frames {first} and {second} do; "
            "the poses drifted or jumped in between"
        )
    return dropped
