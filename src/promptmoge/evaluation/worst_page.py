"""worst.html: the frames on which a model did worst, each panel with its title and colour key."""

from base64 import b64encode
from collections.abc import Iterable
from html import escape
from typing import NamedTuple

import cv2
import numpy as np

from promptmoge.evaluation.cases import OWN, Case
from promptmoge.evaluation.pictures import FULL_COLOUR_ERROR, depth_limits, error_colours, error_panels
from promptmoge.io.preview import colourise

_KEY_STOPS = 17  # odd, so that one lies at zero error
_STYLE = """
body{font:16px system-ui;margin:2em}
figure{margin:2em 0;max-width:2000px}
img{display:block;width:100%}
.panels{display:grid;grid-template-columns:repeat(5,1fr);font-size:14px;margin:.4em 0}
.panels>div{padding:0 .5em}
.bar{height:10px;border:1px solid #888}
.ends{display:flex;justify-content:space-between}
"""


class WorstFrame(NamedTuple):
    """Ordered by the model's error."""

    error: float  # AbsRel
    name: str
    condition: str
    baseline_error: float  # the interpolated sensor's AbsRel
    limits: tuple[float, float]  # metres at the ends of the depth key
    jpeg: bytes

    @staticmethod
    def of(name: str, condition: str, case: Case, depth: np.ndarray, errors: tuple[float, float]) -> "WorstFrame":
        """`errors` are the model's and the baseline's."""
        panels = error_panels(case.image, case.sensor.depth, depth, case.truth)
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(panels, cv2.COLOR_RGB2BGR))[1].tobytes()
        near, far = depth_limits(case.truth).tolist()
        return WorstFrame(errors[0], name, condition, errors[1], (near, far), jpeg)


def _key(colours: np.ndarray, *labels: str) -> str:
    """A bar of [1, N, 3] colours, with labels spread evenly under it."""
    stops = ",".join(f"#{colour.tobytes().hex()}" for colour in colours[0])
    ends = "".join(f"<span>{label}</span>" for label in labels)
    return f'<div class=bar style="background:linear-gradient(90deg,{stops})"></div><div class=ends>{ends}</div>'


def _row(cells: Iterable[str]) -> str:
    return "<div class=panels>" + "".join(f"<div>{cell}</div>" for cell in cells) + "</div>"


def _figure(frame: WorstFrame, model: str) -> str:
    depths = np.geomspace(*frame.limits, _KEY_STOPS)[None]
    depth_key = _key(colourise(depths, np.array(frame.limits)), *(f"{end:.2f} m" for end in frame.limits))
    errors = np.linspace(-FULL_COLOUR_ERROR, FULL_COLOUR_ERROR, _KEY_STOPS)[None]
    extreme = f"{FULL_COLOUR_ERROR:.0%}"
    error_key = _key(error_colours(errors), f"{extreme} too near", f"{extreme} too far")
    prompt = "Sensor" if frame.condition == OWN else f"Prompt: {escape(frame.condition)}"
    return "\n".join(
        [
            f"<figure><figcaption><strong>{escape(frame.name)}</strong>. "
            f"AbsRel of {model}: {frame.error:.2%}; "
            f"of the interpolated sensor: {frame.baseline_error:.2%}</figcaption>",
            _row(["Photo", prompt, f"Depth of {model}", "Truth", f"Error of {model}"]),
            f'<img alt="" src="data:image/jpeg;base64,{b64encode(frame.jpeg).decode()}">',
            _row(["", depth_key, depth_key, depth_key, error_key]),
            "</figure>",
        ]
    )


def worst_page(frames_by_set: Iterable[tuple[str, list[WorstFrame]]], model: str) -> str:
    model = escape(model)
    lines = [
        f"<!doctype html><meta charset=utf-8><title>Worst frames</title><style>{_STYLE}</style>",
        f"<h1>The worst frames of {model}</h1>",
        "<p>Depth is black where there is none. Its colours are spaced evenly in log depth.</p>",
    ]
    for name, frames in frames_by_set:
        lines.append(f"<h2>{escape(name)}</h2>")
        lines += [_figure(frame, model) for frame in sorted(frames, reverse=True)]
    return "\n".join(lines)
