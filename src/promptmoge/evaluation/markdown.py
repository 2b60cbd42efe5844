"""Markdown in which users' names stay text."""

import re

_SYNTAX = re.compile(r"([|<>`*\\]|](?=\())")  # of tables, HTML, code, emphasis and links


def as_text(name: str) -> str:
    one_line = " ".join(name.split())
    return _SYNTAX.sub(r"\\\1", one_line)


def markdown_table(rows: list[list[str]]) -> str:
    """Aligned, so that it reads as well in a terminal. The first row is the header."""
    rows = [[as_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
