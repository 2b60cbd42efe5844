"""An evaluation's files: tables to read, JSON to process, and a page of the worst frames."""

import json
import re
from base64 import b64encode
from collections import defaultdict
from html import escape
from pathlib import Path
from typing import Any

from promptmoge.evaluation.pictures import PANELS
from promptmoge.evaluation.run import Result
from promptmoge.evaluation.scores import Change, Scores
from promptmoge.evaluation.tables import Table
from promptmoge.io.atomic import staged

FORMAT_VERSION = 1
FILES = ("tables.md", "eval.json", "worst.html")


def markdown_table(rows: list[list[str]]) -> str:
    """Aligned, so that it reads as well in a terminal. The first row is the header."""
    rows = [[as_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def as_text(name: str) -> str:
    return re.sub(r"([|<>`*\\]|](?=\())", r"\\\1", " ".join(name.split()))


def _summary(scores: Scores, table: Table) -> dict[str, Any]:
    def cell(method: str, condition: str, measure: str) -> dict[str, Any]:
        paired = table.reference not in (None, method) and scores.change(
            condition, method, table.reference or "", measure
        )
        means = {
            "mean": scores.mean(condition, method, measure),
            "pooled": scores.mean(condition, method, measure, True),
        }
        return means | ({"change": paired._asdict()} if paired else {})

    rows = {m.name: {title: cell(m.name, *column) for title, *column in table.columns} for m in table.methods}
    filled = [c.title for c in table.columns if any(row[c.title]["mean"] is not None for row in rows.values())]
    return {"reference": table.reference, "rows": {name: {t: row[t] for t in filled} for name, row in rows.items()}}


def _change(change: Change) -> str:
    return f"{change.percent:+.1f}" + ("" if change.low is None else f" [{change.low:+.1f}, {change.high:+.1f}]")


def _markdown(title: str, summary: dict[str, Any]) -> list[str]:
    rows = summary["rows"]
    if not (columns := list(next(iter(rows.values())))):
        return []
    means = [[n, *("" if c["mean"] is None else f"{c['mean']:#.4g}" for c in row.values())] for n, row in rows.items()]
    parts = [f"### {title}", markdown_table([["Method", *columns], *means])]
    changes = {
        n: [_change(Change(**c["change"])) if "change" in c else "" for c in r.values()] for n, r in rows.items()
    }
    if paired := {name: cells for name, cells in changes.items() if any(cells)}:
        parts.append(f"Paired change against {as_text(summary['reference'])}, %, with 95 % intervals over rooms:")
        parts.append(markdown_table([["", *paired], *map(list, zip(columns, *paired.values(), strict=True))]))
    return parts


def _record(result: Result) -> dict[str, Any]:
    scores, frames = result.scores, defaultdict[str, dict[str, Any]](dict)
    for (condition, method), found in scores.frames.items():
        frames[condition][method] = {f: {n: round(m.value, 6) for n, m in row.items()} for f, row in found.items()}
    return {
        "name": result.dataset.name,
        "tables": {table.title: _summary(scores, table) for table in result.tables},
        "skipped": sorted(result.skipped),
        "refused": result.refused,
        "rooms": scores.rooms,
        "frames": frames,
    }


def _page(results: list[Result], pictured: str) -> str:
    lines = ["<!doctype html><meta charset=utf-8><title>Worst frames</title>"]
    lines += ["<style>body{font:16px system-ui;margin:2em}img{max-width:100%}figure{margin:1em 0}</style>"]
    lines += [f"<h1>The worst frames of {escape(pictured)}</h1><p>From the left: {PANELS}.</p>"]
    for result in results:
        lines.append(f"<h2>{escape(result.dataset.name)}</h2>")
        for error, caption, jpeg in sorted(result.worst, reverse=True):
            lines.append(f"<figure><figcaption>{escape(caption)}: AbsRel {error:.2%}</figcaption>")
            lines.append(f'<img alt="" src="data:image/jpeg;base64,{b64encode(jpeg).decode()}"></figure>')
    return "\n".join(lines)


def write_report(folder: Path, results: list[Result], pictured: str) -> str:
    """Writes all of `FILES` or none, and returns the tables."""
    records, parts = [_record(result) for result in results], []
    for result, record in zip(results, records, strict=True):
        frames = [entry for entry in result.dataset.entries if entry.name not in result.skipped]
        parts.append(f"## {as_text(record['name'])}: {len(frames)} frames of {len({e.room for e in frames})} rooms")
        parts += [f"Note: {note}." for note in result.dataset.notes]
        parts += [part for title, summary in record["tables"].items() for part in _markdown(title, summary)]
        if result.refused:
            refusals = "; ".join(f"{as_text(what)}: {count}" for what, count in result.refused.items())
            parts.append(f"Frames that a method refused, which its means leave out: {refusals}.")
    tables = "\n\n".join(parts) + "\n"
    texts = (tables, json.dumps({"format_version": FORMAT_VERSION, "sets": records}) + "\n", _page(results, pictured))
    with staged(folder) as scratch:
        for name, text in zip(FILES, texts, strict=True):
            (scratch / name).write_text(text, "utf-8")
    return tables
