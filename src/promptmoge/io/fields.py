"""Typed entries of parsed JSON, for use inside `reading_json`. One of another type is an `InputError` that names it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from promptmoge.types.exceptions import InputError

Entries = Mapping[str, Any]


def numbers(entries: Entries, key: str, *shape: int) -> np.ndarray:
    """Of this shape, if one is given, however the lists are nested. null becomes NaN."""
    value = entries[key]
    try:
        array = np.array(value, float)
        return array.reshape(shape) if shape else array
    except (TypeError, ValueError, OverflowError):
        wanted = "×".join("N" if side < 0 else str(side) for side in shape)
        raise InputError(f"{key} must be {'a number' if shape == (1,) else f'{wanted} numbers'.strip()}") from None


def number(entries: Entries, key: str) -> float:
    return float(numbers(entries, key, 1)[0])


def optional_number(entries: Entries, key: str) -> float | None:
    """None if it is absent, null or not finite."""
    value = number(entries, key) if key in entries else np.nan
    return value if np.isfinite(value) else None


def size(entries: Entries, height: str, width: str) -> tuple[int, int]:
    sides = number(entries, height), number(entries, width)
    if not all(1 <= side < np.inf for side in sides):
        raise InputError(f"{width} and {height} must be positive numbers")
    return int(sides[0]), int(sides[1])


def text(entries: Entries, key: str) -> str:
    """A whole number counts, since frames are often named by one."""
    if not isinstance(entries[key], str | int):
        raise InputError(f"{key} must be text")
    return str(entries[key])


def section(entries: Entries, key: str) -> Entries:
    if not isinstance(entries[key], dict):
        raise InputError(f"{key} must be an object, with named entries")
    return entries[key]


def sections(entries: Entries, key: str) -> list[Entries]:
    if not isinstance(entries[key], list) or not all(isinstance(entry, dict) for entry in entries[key]):
        raise InputError(f"{key} must be a list of objects, with named entries")
    return entries[key]
