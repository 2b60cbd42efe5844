"""Mends tracking jumps and stray poses, by a spanning tree over the best evidence for each motion between frames."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from promptmoge.geometry.poses import exponential, inverse
from promptmoge.reconstruction.poses.comparison import OUTLINE_CONFLICT, SAME_PLACE, Fit, compare, displacement
from promptmoge.reconstruction.poses.icp import align
from promptmoge.reconstruction.poses.keyframe import Keyframe
from promptmoge.reconstruction.poses.matching import Measurement
from promptmoge.reconstruction.poses.pairs import Pair, in_sequence

_ABRUPT, _FAR = 2.5, 8  # times the scan's median step
_JERK = 3  # times the median change from one step to the next
_FAR_RANGES = 1.5  # and a far step is longer than this many times the depth
_WALKING_SPEED = 2.5  # metres a second
_DRIFT, _DRIFT_PER_RANGE = 0.15, 0.05  # a loop's error, as a `displacement`: at least, and for each range walked
_MAX_DRIFT = 0.5
_STRONG_INLIERS = 20


class Evidence(IntEnum):
    """For a link's motion, from the strongest."""

    GIVEN_AND_PHOTOS = 0
    PHOTOS = 1
    GIVEN_AND_DEPTH = 2
    DEPTH = 3
    GIVEN = 4
    LOOKALIKE = 5  # photos alone, against a smooth path; repeated patterns can mislead
    DOUBTED = 6  # given, but abrupt or contradicted


class Link(NamedTuple):
    pair: Pair
    evidence: Evidence
    motion: np.ndarray | None = None  # None for the given one
    inliers: int = 0


class Trajectory(NamedTuple):
    poses: np.ndarray  # [F, 4, 4]
    anchor: int  # the first frame of the largest piece, which stays where it was
    moved: list[int]
    strays: list[int]  # far from the rest, and nothing places them
    leaps: list[Pair]  # far steps between larger pieces, which nothing confirms
    guessed: int  # steps that ICP alone replaced


def _outweighs(measured: Fit, given: Fit, abrupt: bool) -> bool:
    """A passer-by causes conflicts too, but leaves the rest of the photos alike, and the camera's path smooth."""
    if not given.overlaps or given.conflict > 0.8:
        return True
    if given.likeness < 0.7 * measured.likeness:
        return abrupt or measured.conflict < given.conflict + OUTLINE_CONFLICT
    return abrupt and given.conflict > 2 * measured.conflict + OUTLINE_CONFLICT


def _is_strong(measured: Measurement) -> bool:
    """Wallpaper and tiles match one period off, but seldom over much of a frame."""
    return measured.fit.convinces and measured.fit.overlap > 0.3 and len(measured.inliers) >= _STRONG_INLIERS


def _jerks(frames: list[Keyframe], steps: np.ndarray) -> np.ndarray:
    """[F - 1]: the steps that are unlike both the one before and the one after."""
    changes = list(map(displacement, frames[1:], steps[:-1], steps[1:]))
    unlike = np.minimum([np.inf, *changes], [*changes, np.inf])
    return unlike > max(_JERK * np.median(unlike), 2 * SAME_PLACE)


class Mender:
    def __init__(self, frames: list[Keyframe], given: np.ndarray, times: list[float | None]) -> None:
        self.frames, self.given = frames, given
        self.steps = inverse(given[1:]) @ given[:-1]  # [F - 1, 4, 4]
        lengths = np.linalg.norm(self.steps[:, :3, 3], axis=1)
        ranges = np.array([frame.range for frame in frames[1:]])
        usual = np.quantile(lengths, 0.5, method="lower")
        self.abrupt = (lengths > _ABRUPT * usual) & (lengths > SAME_PLACE * ranges)
        walkable = lengths <= _WALKING_SPEED * np.diff(np.array(times, float))  # never, without times
        self.far = (lengths > _FAR * usual) & (lengths > _FAR_RANGES * ranges) & ~walkable
        self.walked = np.r_[0, np.cumsum(np.where(self.abrupt, usual, lengths) / ranges)]
        self.jerky = _jerks(frames, self.steps)
        self.links: list[Link] = []

    def _fit(self, first: int, second: int) -> Fit:
        return compare(self.frames[first], self.frames[second], inverse(self.given[second]) @ self.given[first])

    def _aligned(self, step: int, fit: Fit) -> np.ndarray | None:
        """ICP from the motions that a jump or a stray pose may hide. None unless it fits far better than the given."""
        first, second = self.frames[step : step + 2]
        nearby = [n for n in (step - 1, step + 1) if 0 <= n < len(self.steps) and not (self.abrupt[n] or self.jerky[n])]
        usual = self.steps[nearby[0]] if nearby else np.eye(4)
        turned = self.steps[step].copy()
        turned[:3, 3] = usual[:3, 3]
        for guess in (turned, usual, np.eye(4), self.steps[step]):
            motion = align(first, second, guess)
            found = compare(first, second, motion)
            if not found.convinces or found.overlap < 0.3:
                continue
            if fit.overlaps and found.conflict < fit.conflict / 4:
                return motion
            # One bare wall fits any other, so frames that did not overlap must fit in one place only.
            if not fit.overlaps and found.conflict < OUTLINE_CONFLICT:
                nudges = exponential(0.1 * second.range * np.eye(6)[3:]) @ motion
                if all(compare(first, second, nudge).conflict > found.conflict + OUTLINE_CONFLICT for nudge in nudges):
                    return motion
        return None

    def _has_odd_frame(self, step: int) -> bool:
        """Whether the poses are sound across one of the step's frames, whose depth is then the likelier fault."""
        bridges = (self._fit(n, n + 2) for n in (step - 1, step) if 0 <= n < len(self.frames) - 2)
        return any(fit.overlaps and fit.conflict < 2 * OUTLINE_CONFLICT for fit in bridges)

    def _links(self, pair: Pair, measured: Measurement | None) -> Iterator[Link]:
        step, successive = pair[0], pair[1] == pair[0] + 1
        given = inverse(self.given[pair[1]]) @ self.given[step]
        if measured and displacement(self.frames[step], given, measured.motion) < SAME_PLACE:
            yield Link(pair, Evidence.GIVEN_AND_PHOTOS)
            return
        fit = self._fit(*pair)
        abrupt = bool(self.abrupt[slice(*pair)].any() or (fit.overlaps and self.jerky[slice(*pair)].any()))
        if measured and measured.fit.convinces and _outweighs(measured.fit, fit, abrupt):
            believed = abrupt or (successive and _is_strong(measured))
            yield Link(
                pair, Evidence.PHOTOS if believed else Evidence.LOOKALIKE, measured.motion, len(measured.inliers)
            )
            if believed:
                return
        if fit.overlaps and not fit.contradicts and (not abrupt or fit.conflict < OUTLINE_CONFLICT):
            yield Link(pair, Evidence.GIVEN_AND_DEPTH)
        elif successive:
            yield Link(pair, Evidence.DOUBTED if abrupt or fit.contradicts else Evidence.GIVEN)
            suspect = abrupt or (fit.overlaps and not self._has_odd_frame(step))
            if suspect and (motion := self._aligned(step, fit)) is not None:
                yield Link(pair, Evidence.DEPTH, motion)

    def link_neighbours(self, measured: dict[Pair, Measurement]) -> None:
        for pair in dict.fromkeys([*in_sequence(len(self.frames), (1, 2)), *measured]):
            self.links += self._links(pair, measured.get(pair))

    def link_revisits(self, measured: dict[Pair, Measurement], poses: np.ndarray) -> None:
        """Those too far off for drift show a jump at some step that nothing confirmed."""
        for pair, found in measured.items():
            if found.fit.convinces:
                first, second = (self.frames[number] for number in pair)
                placed = inverse(poses[pair[1]]) @ poses[pair[0]]
                jumped = not self.is_drift(pair, found, poses) and compare(first, second, placed).contradicts
                evidence = Evidence.PHOTOS if jumped and _is_strong(found) else Evidence.LOOKALIKE
                self.links.append(Link(pair, evidence, found.motion, len(found.inliers)))

    def is_drift(self, pair: Pair, measured: Measurement, poses: np.ndarray) -> bool:
        """Whether the measurement is right, and drift explains how the poses differ from it."""
        first, second = (self.frames[number] for number in pair)
        placed = inverse(poses[pair[1]]) @ poses[pair[0]]
        error = displacement(first, placed, measured.motion)
        if error < SAME_PLACE:
            return True
        allowed = _DRIFT + _DRIFT_PER_RANGE * (self.walked[pair[1]] - self.walked[pair[0]])
        possible = error < min(allowed, _MAX_DRIFT) and _is_strong(measured)
        return possible and _outweighs(measured.fit, compare(first, second, placed), abrupt=False)

    def _strays(self, groups: DisjointSet) -> list[int]:
        """Small groups that only doubted links hold, and which lie far off or have no pose but the identity."""
        strays = []
        for group in groups.subsets():
            steps = {step for frame in group for step in (frame - 1, frame) if 0 <= step < len(self.steps)}
            exits = [step for step in steps if (step in group) != (step + 1 in group)]
            unset = np.allclose(self.given[sorted(group)], np.eye(4))
            small = len(group) <= max(3, len(self.frames) // 20) and 2 * len(group) < len(self.frames)
            if exits and ((unset and self.abrupt[exits].all()) or (small and self.far[exits].all())):
                strays += group
        return sorted(strays)

    def place(self) -> Trajectory:
        """Kruskal's algorithm, then each frame's correction is carried along the tree from the largest piece."""
        count = len(self.frames)
        groups, pieces = DisjointSet(range(count)), DisjointSet(range(count))
        tree: dict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)

        def join(link: Link) -> bool:
            first, second = link.pair
            if not groups.merge(first, second):
                return False
            change = np.eye(4)  # the later frame's correction is the earlier's times this
            if link.motion is None:
                pieces.merge(first, second)
            else:
                change = self.given[first] @ inverse(link.motion) @ inverse(self.given[second])
            tree[first].append((second, change))
            tree[second].append((first, inverse(change)))
            return True

        links = sorted(self.links, key=lambda link: (link.evidence, -link.inliers, link.pair[1] - link.pair[0]))
        joined = [link.evidence for link in links if link.evidence < Evidence.DOUBTED and join(link)]
        strays = self._strays(groups)
        doubted = [link.pair for link in links if link.evidence == Evidence.DOUBTED and join(link)]
        leaps = [pair for pair in doubted if self.far[pair[0]] and set(pair).isdisjoint(strays)]

        # Trackers write the identity until they have started, so such frames have the last word on the world.
        unset = (self.given == np.eye(4)).all((1, 2))
        votes = Counter(pieces[n] for n in range(count) if n not in strays and not (unset[n] and unset.sum() > 1))
        largest = pieces.subset(votes.most_common(1)[0][0] if votes else 0)
        anchor = min(largest.difference(strays) or largest)
        corrections, waiting = {anchor: np.eye(4)}, [anchor]
        while waiting:
            frame = waiting.pop()
            for other, change in tree[frame]:
                if other not in corrections:
                    corrections[other] = corrections[frame] @ change
                    waiting.append(other)
        poses = np.array([corrections[n] for n in range(count)]) @ self.given
        moved = [n for n in range(count) if displacement(self.frames[n], poses[n], self.given[n]) > 2 * SAME_PLACE]
        return Trajectory(
            poses, anchor, [n for n in moved if n not in strays], strays, leaps, joined.count(Evidence.DEPTH)
        )
