"""Tables of numbers in text files, however a spreadsheet or an editor has saved them."""

import csv
import re
import unicodedata
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge.geometry.poses import rigid
from promptmoge.io.reading import read_all, reading
from promptmoge.types.exceptions import InputError
from promptmoge.types.source import Source

_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #VALUE!
_NUMBER = re.compile(r"[-+−]?([\d.]+(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_UNIT_QUATERNION = 0.01  # how far its norm may be from 1 after rounding
Row = tuple[int, list[str]]  # the line's number, and its cells


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    # Where another mark separates the cells, a comma in one is a decimal comma.
    return [cell.strip() if delimiter == "," else cell.strip().replace(",", ".") for cell in cells]


def read_rows(path: Source, what: str, header_word: str | None = None) -> list[Row]:
    """Every line that is not empty or a comment. A comment that holds `header_word` is kept, as a header."""
    with reading(path, what) as file:
        content = unicodedata.normalize("NFKC", read_all(file).decode("utf-8-sig"))
        lines, headers = [], []
        for number, line in enumerate(content.splitlines(), 1):
            if not _COMMENT.match(line):
                lines += [(number, line)] if line.strip(' \t,;|"') else []
            elif header_word and header_word in (names := re.findall(r"\w+", line.lower())):
                headers.append((number, names))
        middle = lines[len(lines) // 2][1] if lines else ""  # clear of titles and footers
        delimiter = next((mark for mark in ";\t|," if mark in middle), " ")
        rows = [(number, _cells(line, delimiter)) for number, line in lines]
        # Prose that merely mentions the word has another number of words than a row has cells.
        width = len(_cells(middle, delimiter)) if lines else 0
        return [header for header in headers if len(header[1]) == width][:1] + rows


@lru_cache(4)
def _keyed(path: Source, what: str, key: str, _version: object) -> dict[str, dict[str, str]]:
    header: list[str] = []
    rows = {}
    for _, cells in read_rows(path, what):
        values = [cell.lower().removesuffix(".0") for cell in cells]  # pandas writes whole numbers so beside a gap
        if key not in header:
            header = [re.sub(r"\W+", "_", value) for value in values]
        elif key in (row := dict(zip(header, values, strict=False))):
            rows[row[key]] = row
    return rows


def read_keyed(path: Source, what: str, key: str) -> dict[str, dict[str, str]]:
    """Rows by their cell under `key`, all in lower case. Read once, since thousands of videos share one table."""
    return _keyed(path, what, key, (path.stat().st_mtime_ns, path.stat().st_size) if isinstance(path, Path) else None)


def to_number(path: Source, line: int, cell: str) -> float:
    """NaN for an empty cell."""
    try:
        return float(cell.replace("−", "-")) if cell else np.nan
    except ValueError:
        raise InputError(f"{path}, line {line}: {cell!r} is not a number") from None


def is_heading(row: Row) -> bool:
    """A title or a header, as opposed to a row of numbers, even one with a bad cell."""
    cells = [cell for cell in row[1] if cell]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) <= len(cells)


def to_matrix(path: Source, what: str, rows: list[Row], columns: int | None = None) -> np.ndarray:
    """[N, columns], by default as many as the first row has. Titles and headers above the numbers are passed over."""
    filled = [(line, [cell for cell in cells if cell]) for line, cells in dropwhile(is_heading, rows)]
    if not filled:
        raise InputError(f"{path}: the {what} has no rows of numbers")
    columns = columns or len(filled[0][1])
    for line, cells in filled:
        if len(cells) != columns:
            raise InputError(f"{path}, line {line}: the {what} needs {columns} numbers in a row, not {len(cells)}")
    return np.array([[to_number(path, line, cell) for cell in cells] for line, cells in filled])


def read_matrix(path: Source, what: str, columns: int | None = None) -> np.ndarray:
    return to_matrix(path, what, read_rows(path, what), columns)


def read_columns(
    path: Source, what: str, required: tuple[str, ...], optional: tuple[str, ...], rows: list[Row] | None = None
) -> dict[str, np.ndarray]:
    """Columns by their headers' names, in any order, among any others and under any title. `rows` are the file's, if
    they have been read already."""
    remaining = iter(rows or read_rows(path, what))
    lower_case = ([cell.lower() for cell in cells] for _, cells in remaining)
    header = next((names for names in lower_case if set(required) <= set(names)), None)
    if header is None:
        raise InputError(f"{path}: the {what} has no header with the columns {', '.join(required)}")
    wanted = {name: header.index(name) for name in (*required, *optional) if name in header}
    if repeated := [name for name in wanted if header.count(name) > 1]:
        raise InputError(f"{path}: the column {repeated[0]} appears twice")
    last = max(wanted[name] for name in required)
    values = []
    for line, cells in remaining:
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
    tracked = np.isfinite(position).all() and abs(np.linalg.norm(xyzw) - 1) < _UNIT_QUATERNION
    return rigid(Rotation.from_quat(xyzw), position) if tracked else None
