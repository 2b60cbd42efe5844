"""A scan's scores, summed over its frames, as a record and as a table."""

from collections.abc import Iterable
from typing import Any

from promptmoge.evaluation.markdown import as_text, markdown_table
from promptmoge.evaluation.scan.measures import Mean
from promptmoge.evaluation.scan.reference import MIN_POINTS
from promptmoge.evaluation.scan.run import BASELINE, ScanResult

_AGAINST_BASELINE = ("points", "edge points", "photos", "edge photos")
_FORMATS = {"frames": "d", "error": ".2%", **dict.fromkeys(_AGAINST_BASELINE, ".2f"), "bound holds": ".0%"}
_LEGEND = (
    "`error` is against points triangulated from the photos alone, after one scale for each frame, so it says nothing "
    "of the scale or of bare surfaces. `points` is that error, and `photos` the mismatch with withheld photos warped "
    "by the depth, as shares of the interpolated sensor's: lower is better. `edge` means near the sensor's depth "
    "edges. `bound holds` should be about 90 %."
)


def _pooled(frames: Iterable[dict[str, Mean]], measure: str) -> float | None:
    means = [found[measure] for found in frames if measure in found]
    samples = sum(mean.samples for mean in means)
    return sum(mean.total for mean in means) / samples if samples >= MIN_POINTS else None


def _row(result: ScanResult, method: str) -> dict[str, float | None]:
    """The shares are paired: the baseline counts only on the frames that the method has."""
    frames = result.frames[method].values()
    baseline_frames = [result.frames[BASELINE][name] for name in result.frames[method]]
    row = {"frames": len(frames), "error": _pooled(frames, "points")}
    for measure in _AGAINST_BASELINE:
        value, baseline = _pooled(frames, measure), _pooled(baseline_frames, measure)
        row[measure] = value / baseline if value is not None and baseline else None
    return row | {"bound holds": _pooled(frames, "bound holds")}


def scan_record(result: ScanResult) -> dict[str, Any]:
    frames = {
        method: {
            name: {measure: round(mean.total / mean.samples, 6) for measure, mean in found.items() if mean.samples}
            for name, found in by_frame.items()
        }
        for method, by_frame in result.frames.items()
    }
    return {
        "name": result.name,
        "notes": result.notes,
        "given": result.given,
        "withheld": result.withheld,
        "sightings": sum(found["points"].samples for found in result.frames[BASELINE].values()),
        "rows": {method: _row(result, method) for method in result.frames},
        "frames": frames,
    }


def scan_section(record: dict[str, Any]) -> list[str]:
    """Paragraphs of Markdown."""
    counts = f"{len(record['given'])} photos given, {len(record['withheld'])} withheld"
    rows = [
        [method, *("" if row[column] is None else format(row[column], style) for column, style in _FORMATS.items())]
        for method, row in record["rows"].items()
    ]
    return [
        f"## {as_text(record['name'])}: {counts}, {record['sightings']:,} sightings of points",
        *(f"Note: {as_text(note)}." for note in record["notes"]),
        markdown_table([["Method", *_FORMATS], *rows]),
        _LEGEND,
    ]
