"""Tables of numbers in text files, however a spreadsheet or an editor has saved them."""

import csv
import re
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.geometry.poses import rigid
from promptmoge.io.reading import Source, read_all, reading
from promptmoge.types.exceptions import InputError

_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #VALUE!
Row = tuple[int, list[str]]  # the line's number, and its cells


def read_rows(path: Source, what: str) -> list[Row]:
    """Every line that is not empty or a comment."""
    with reading(path, what) as file:
        lines = list(enumerate(read_all(file).decode("utf-8-sig").splitlines(), 1))
        lines = [(number, line) for number, line in lines if line.strip(' \t,;|"') and not _COMMENT.match(line)]
        middle = lines[len(lines) // 2][1] if lines else ""
        delimiter = next((mark for mark in ";\t|," if mark in middle), " ")
        rows = []
        for number, line in lines:
            cells = [
                cell.strip() for cell in next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
            ]
            # Where another mark separates the cells, a comma in one is a decimal comma.
            rows.append((number, cells if delimiter == "," else [cell.replace(",", ".") for cell in cells]))
        return rows


@lru_cache(4)
def _keyed(path: Source, what: str, key: str, _version: object) -> dict[str, dict[str, str]]:
    rows = iter([cell.lower().removesuffix(".0") for cell in cells] for _, cells in read_rows(path, what))
    header = next((names for cells in rows if key in (names := [re.sub(r"\W+", "_", cell) for cell in cells])), [])
    return {row[key]: row for cells in rows if key in (row := dict(zip(header, cells, strict=False)))}


def read_keyed(path: Source, what: str, key: str) -> dict[str, dict[str, str]]:
    """Rows by their cell under `key`, all in lower case. Read once, since thousands of videos share one table."""
    return _keyed(path, what, key, (path.stat().st_mtime_ns, path.stat().st_size) if isinstance(path, Path) else None)


def to_number(path: Source, line: int, cell: str) -> float:
    """NaN for an empty cell."""
    try:
        return float(cell.replace("−", "-")) if cell else np.nan
    except ValueError:
        raise InputError(f"{path}, line {line}: {cell!r} is not a number") from None


def read_matrix(path: Source, what: str, columns: int) -> np.ndarray:
    """[N, columns] from a file with no header."""
    rows = [(line, [cell for cell in cells if cell]) for line, cells in read_rows(path, what)]
    for line, cells in rows or [(1, [])]:
        if len(cells) != columns:
            raise InputError(f"{path}, line {line}: the {what} needs {columns} numbers in a row, not {len(cells)}")
    return np.array([[to_number(path, line, cell) for cell in cells] for line, cells in rows])


def read_columns(
    path: Source, what: str, required: tuple[str, ...], optional: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """Columns by their headers' names, in any order, among any others and under any title."""
    rows = iter(read_rows(path, what))
    header = next((names for _, cells in rows if set(required) <= set(names := [c.lower() for c in cells])), None)
    if header is None:
        raise InputError(f"{path}: the {what} has no header with the columns {', '.join(required)}")
    wanted = {name: header.index(name) for name in (*required, *optional) if name in header}
    if repeated := [name for name in wanted if header.count(name) > 1]:
        raise InputError(f"{path}: the column {repeated[0]} appears twice")
    last = max(wanted[name] for name in required)
    values = []
    for line, cells in rows:
        if [cell.lower() for cell in cells] == header or not any(re.search(r"\d", cell) for cell in cells):
            continue
        if len(cells) <= last or any(cells[len(header) :]):
            raise InputError(f"{path}, line {line}: has {len(cells)} cells, but the header has {len(header)}")
        values.append([to_number(path, line, cells[at] if at < len(cells) else "") for at in wanted.values()])
    if not values:
        raise InputError(f"{path}: the {what} has no rows")
    return dict(zip(wanted, np.array(values).T, strict=True))


def quaternion_pose(position: np.ndarray, xyzw: np.ndarray) -> np.ndarray | None:
    """None where tracking was lost, which apps write as zeros, NaN or nothing."""
    tracked = np.isfinite(position).all() and abs(np.linalg.norm(xyzw) - 1) < 0.01
    return rigid(Rotation.from_quat(xyzw), position) if tracked else None
