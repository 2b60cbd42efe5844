"""An evaluation's files: tables to read, JSON to process, and a page of the worst frames."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptmoge import migrations
from promptmoge.evaluation.markdown import as_text, markdown_table
from promptmoge.evaluation.run import Result
from promptmoge.evaluation.scan.run import ScanResult
from promptmoge.evaluation.scan.summary import scan_record, scan_section
from promptmoge.evaluation.scores import Change, Scores
from promptmoge.evaluation.tables import Column, Table
from promptmoge.evaluation.worst_page import worst_page
from promptmoge.io.atomic import staged

TABLES_FILE, RECORD_FILE, PAGE_FILE = FILES = ("tables.md", "eval.json", "worst.html")
Rows = dict[str, dict[str, dict[str, Any]]]  # a table's cells, by method and then by column


def _cell(scores: Scores, method: str, column: Column, reference: str | None) -> dict[str, Any]:
    cell: dict[str, Any] = {
        "mean": scores.mean(column.condition, method, column.measure),
        "pooled": scores.mean(column.condition, method, column.measure, pooled=True),
    }
    if reference and reference != method:
        change = scores.change(column.condition, method, reference, column.measure)
        if change is not None:
            cell["change"] = change._asdict()
    return cell


def _rows(scores: Scores, table: Table) -> Rows:
    """Without the methods and columns that have no figure at all."""
    rows: Rows = {}
    for method in table.methods:
        row = {column.title: _cell(scores, method.name, column, table.reference) for column in table.columns}
        if any(cell["mean"] is not None for cell in row.values()):
            rows[method.name] = row
    filled = [c.title for c in table.columns if any(row[c.title]["mean"] is not None for row in rows.values())]
    return {method: {title: row[title] for title in filled} for method, row in rows.items()}


def _mean_text(cell: dict[str, Any]) -> str:
    return "" if cell["mean"] is None else f"{cell['mean']:#.4g}"


def _change_text(cell: dict[str, Any]) -> str:
    if "change" not in cell:
        return ""
    change = Change(**cell["change"])
    interval = "" if change.low is None else f" [{change.low:+.1f}, {change.high:+.1f}]"
    return f"{change.percent:+.1f}{interval}"


def _paragraphs(title: str, rows: Rows, reference: str | None) -> list[str]:
    if not rows:
        return []
    columns = list(next(iter(rows.values())))
    means = [[method, *map(_mean_text, row.values())] for method, row in rows.items()]
    paragraphs = [f"### {title}", markdown_table([["Method", *columns], *means])]
    compared = [method for method, row in rows.items() if any("change" in cell for cell in row.values())]
    if reference and compared:
        changes = [[column, *(_change_text(rows[method][column]) for method in compared)] for column in columns]
        paragraphs.append(f"Paired change against {as_text(reference)}, %, with 95 % intervals over rooms:")
        paragraphs.append(markdown_table([["", *compared], *changes]))
    return paragraphs


def _record(result: Result) -> dict[str, Any]:
    scores = result.scores
    frames = defaultdict[str, dict[str, Any]](dict)  # by condition, method, frame and measure
    for (condition, method), by_frame in scores.frames.items():
        frames[condition][method] = {
            frame: {measure: round(measured.value, 6) for measure, measured in found.items()}
            for frame, found in by_frame.items()
        }
    return {
        "name": result.dataset.name,
        "notes": result.dataset.notes,
        "tables": {t.title: {"reference": t.reference, "rows": _rows(scores, t)} for t in result.tables},
        "skipped": sorted(result.skipped),
        "refused": result.refused,
        "rooms": scores.rooms,
        "frames": frames,
    }


def _section(result: Result, record: dict[str, Any]) -> list[str]:
    entries = [entry for entry in result.dataset.entries if entry.name not in result.skipped]
    rooms = {entry.room for entry in entries}
    paragraphs = [f"## {as_text(record['name'])}: {len(entries)} frames of {len(rooms)} rooms"]
    paragraphs += [f"Note: {as_text(note)}." for note in record["notes"]]
    for title, table in record["tables"].items():
        paragraphs += _paragraphs(title, **table)
    if result.refused:
        refusals = "; ".join(f"{as_text(what)}: {count}" for what, count in result.refused.items())
        paragraphs.append(f"Frames that a method refused, which its means leave out: {refusals}.")
    return paragraphs


def write_report(folder: Path, results: Sequence[Result], pictured: str, scans: Sequence[ScanResult] = ()) -> str:
    """Writes all of `FILES` or none, and returns the tables. `pictured` is the model whose worst frames were kept.

    Scans have no truth to picture, so they alone make no page.
    """
    records, scan_records = [_record(result) for result in results], [scan_record(scan) for scan in scans]
    sections = [*map(_section, results, records), *map(scan_section, scan_records)]
    tables = "\n\n".join(paragraph for section in sections for paragraph in section) + "\n"
    content = migrations.EVALUATION.stamp({"sets": records, "scans": scan_records})
    texts = {TABLES_FILE: tables, RECORD_FILE: json.dumps(content) + "\n"}
    if results:
        texts[PAGE_FILE] = worst_page(((result.dataset.name, result.worst) for result in results), pictured)
    with staged(folder) as scratch:
        for name, text in texts.items():
            (scratch / name).write_text(text, "utf-8")
    return tables
