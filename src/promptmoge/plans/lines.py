"""Vertical planes, as lines in the plan: a Hough transform finds them, and a robust fit places them."""

from typing import NamedTuple

import numpy as np

from promptmoge.plans.samples import Samples, mode

TOLERANCE = 0.035  # metres that a scanned wall strays from its plane
WIDEST_DOOR = 1.3  # metres, for a single door
_ANGLES = 360
_VOTING_ANGLES = np.arange(-12, 13)  # about each sample's own normal, which is noisy
_FACING = np.cos(np.radians(30))
_MIN_AREA = 0.06  # square metres; a mullion has more
_THINNING = 3  # every third sample is enough to vote
_FIT_SCALES = (0.03, 0.02, 0.012, 0.012)  # metres; narrowing, so that pictures and skirting drop out
# A wall is nearly square if it is within (degrees) of it, and squaring moves its ends by under (metres).
_NEARLY_SQUARE = ((2.5, 0.10), (12.0, 0.035))


class Line(NamedTuple):
    normal: np.ndarray  # [2] unit, into the room
    offset: float  # normal · point, for every point on it

    @staticmethod
    def through(start: np.ndarray, end: np.ndarray) -> "Line":
        """With the room on the left."""
        normal = (end - start)[::-1] * (-1, 1) / np.linalg.norm(end - start)
        return Line(normal, float(normal @ start))

    @property
    def direction(self) -> np.ndarray:
        return self.normal[::-1] * (1, -1)

    def distance(self, points: np.ndarray) -> np.ndarray:
        """[...] of [..., 2] points; positive in front."""
        return points @ self.normal - self.offset

    def along(self, points: np.ndarray) -> np.ndarray:
        return points @ self.direction

    def at(self, along: np.ndarray | float) -> np.ndarray:
        return np.multiply.outer(along, self.direction) + self.offset * self.normal

    def crossing(self, other: "Line") -> np.ndarray | None:
        normals = np.stack([self.normal, other.normal])
        return np.linalg.solve(normals, (self.offset, other.offset)) if abs(np.linalg.det(normals)) > 0.01 else None

    def holds(self, samples: Samples, tolerance: float = TOLERANCE) -> np.ndarray:
        """[N]: which samples lie on it, and face its way."""
        return (np.abs(self.distance(samples.xy)) < tolerance) & (samples.normals[:, :2] @ self.normal > _FACING)


def _unit(angles: np.ndarray | float) -> np.ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], -1)


def fit(line: Line, points: np.ndarray) -> Line:
    """To [N, 2] points, by iteratively reweighted least squares from `line`."""
    for scale in _FIT_SCALES:
        distances, along = line.distance(points), line.along(points)
        weights = 1 / (1 + (distances / scale) ** 2) ** 2  # Geman-McClure
        weights /= weights.sum()
        along -= weights @ along
        slope = (weights * along) @ distances / (weights @ along**2 + scale**2)
        normal = (line.normal - slope * line.direction) / np.hypot(1, slope)
        line = Line(normal, float(weights @ points @ normal))
    return line


def main_angle(lines: list[Line], weights: list[float]) -> float:
    """The direction, within ±45°, to which most of the lines are parallel or square: mean shift on 4 × the angle."""
    turns = np.exp(4j * np.array([np.arctan2(line.normal[1], line.normal[0]) for line in lines]))
    closeness = np.exp(-0.5 * (np.angle(turns[:, None] / turns) / np.radians(4 * 2)) ** 2) * weights  # [N, N]
    return float(np.angle(closeness[closeness.sum(1).argmax()] @ turns) / 4)


def squared(line: Line, points: np.ndarray, angle: float) -> Line:
    """Parallel or square to `angle` if it nearly is, and then through the densest layer of the [N, 2] points."""
    own_angle = np.arctan2(line.normal[1], line.normal[0])
    deviation = (own_angle - angle + np.pi / 4) % (np.pi / 2) - np.pi / 4
    shift = abs(np.sin(deviation)) * np.ptp(line.along(points)) / 2
    if not any(abs(np.degrees(deviation)) < degrees and shift < metres for degrees, metres in _NEARLY_SQUARE):
        return line
    normal = _unit(own_angle - deviation)
    return Line(normal, mode(points @ normal, max(_FIT_SCALES[-1], shift)))


def _largest_cluster(along: np.ndarray) -> tuple[float, float]:
    """The ends of the most populous stretch that has no gap wider than a door."""
    ordered = np.sort(along)
    largest = max(np.split(ordered, np.flatnonzero(np.diff(ordered) > WIDEST_DOOR) + 1), key=len)
    return largest[0], largest[-1]


def find_planes(upright: Samples) -> list[tuple[Line, Samples]]:
    """Each vertical patch with its samples, largest first. A sample withdraws its votes once it has been explained."""
    voters = upright[::_THINNING]
    if not len(voters):
        return []
    own_angles = np.rint(np.arctan2(voters.normals[:, 1], voters.normals[:, 0]) * _ANGLES / (2 * np.pi)).astype(int)
    angles = (own_angles[:, None] + _VOTING_ANGLES) % _ANGLES  # [N, A]
    normals = _unit(np.arange(_ANGLES) * 2 * np.pi / _ANGLES)
    reach = np.linalg.norm(voters.xy, axis=1).max()
    offset_count = int(2 * reach / TOLERANCE) + 1
    offsets = np.einsum("nad,nd->na", normals[angles], voters.xy)
    cells = angles * offset_count + ((offsets + reach) / TOLERANCE).astype(int)  # [N, A]
    votes = np.bincount(cells.ravel())

    planes, free_voters, free = [], np.arange(len(voters)), np.ones(len(upright), bool)
    while votes[peak := votes.argmax()] * _THINNING * upright.area >= _MIN_AREA:
        angle, offset = divmod(peak, offset_count)
        line = Line(normals[angle], (offset + 0.5) * TOLERANCE - reach)
        near = free_voters[np.abs(line.distance(voters.xy[free_voters])) < 10 * TOLERANCE]
        candidates, held = voters[near], (cells[near] == peak).any(1)
        for _ in range(3):  # fit, then grow along the better line
            first, last = _largest_cluster(line.along(candidates.xy[held]))
            held &= np.abs(line.along(candidates.xy) - (first + last) / 2) <= (last - first) / 2 + 1e-6
            line, taken = fit(line, candidates.xy[held]), held
            held = line.holds(candidates) | taken
        np.subtract.at(votes, cells[near[taken]].ravel(), 1)
        free_voters = np.setdiff1d(free_voters, near[taken], assume_unique=True)

        along = line.along(candidates.xy[taken])
        members = np.flatnonzero(free & (np.abs(line.distance(upright.xy)) < TOLERANCE))
        within = np.abs(line.along(upright.xy[members]) - (along.min() + along.max()) / 2) < np.ptp(along) / 2 + 0.05
        members = members[within & line.holds(upright[members])]
        if len(members) * upright.area >= _MIN_AREA:
            free[members] = False
            planes.append((line, upright[members]))
    return planes
