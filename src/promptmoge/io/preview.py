"""The before-and-after picture."""

from typing import NamedTuple

import cv2
import numpy as np

_PANEL_SIDE = 640  # pixels along a panel's longer side
_ZOOM = 4  # of the close-up
_PAPER, _INK = (255, 255, 255), (30, 30, 30)
_CAPTION_HEIGHT, _GUTTER = 34, 3  # pixels
_COLOUR_LEVELS = (10, 245)  # the colour map's very ends are nearly black, which stands for unknown
_SEARCH_SIDE = 256  # pixels, of the picture in which the close-up is chosen
_FULL_OUTLINE = 0.1  # in log depth: a larger jump makes a place no busier


class _Window(NamedTuple):
    """In shares of the picture's sides."""

    left: float
    top: float
    side: float


_WHOLE = _Window(0, 0, 1)


def colourise(depth: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """[H, W, 3] RGB. Near is red and far is blue, evenly in log depth; black is unknown."""
    known = np.isfinite(depth) & (depth > 0)
    near, far = np.log(limits)
    nearness = (far - np.log(np.where(known, depth, 1))) / max(far - near, 1e-3)
    lowest, highest = _COLOUR_LEVELS
    levels = (lowest + (highest - lowest) * nearness.clip(0, 1)).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1] * known[..., None]


def _cropped(picture: np.ndarray, window: _Window, size: tuple[int, int]) -> np.ndarray:
    """The window at this (height, width), by nearest neighbour, so that depth is never smoothed."""

    def places(start: float, count: int, extent: int) -> np.ndarray:
        shares = start + window.side * (np.arange(count) + 0.5) / count
        return (shares * extent).astype(int).clip(0, extent - 1)

    rows, columns = places(window.top, size[0], picture.shape[0]), places(window.left, size[1], picture.shape[1])
    return picture[rows][:, columns]


def _cropped_photo(image: np.ndarray, window: _Window, size: tuple[int, int]) -> np.ndarray:
    shrink = size[1] / (window.side * image.shape[1])
    if shrink < 1:
        image = cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    return _cropped(image, window, size)


def _busiest_window(depth: np.ndarray) -> _Window:
    """Where there are most outlines."""
    small = _cropped(depth, _WHOLE, (_SEARCH_SIDE, _SEARCH_SIDE))
    log_depth = np.log(np.nan_to_num(small, posinf=1e3).clip(1e-3))
    outlines = np.minimum(np.abs(cv2.Laplacian(log_depth, -1)), _FULL_OUTLINE)
    side = _SEARCH_SIDE // _ZOOM
    centres = slice(side // 2, -side // 2)  # of the windows that lie wholly inside
    *_, (left, top) = cv2.minMaxLoc(cv2.GaussianBlur(outlines, (0, 0), side / 3)[centres, centres])
    return _Window(left / _SEARCH_SIDE, top / _SEARCH_SIDE, 1 / _ZOOM)


def _marked(panel: np.ndarray, window: _Window) -> np.ndarray:
    height, width = panel.shape[:2]
    box = (window.left * width, window.top * height, window.side * width, window.side * height)
    return cv2.rectangle(np.ascontiguousarray(panel), [int(value) for value in box], _PAPER)


def _captioned(panel: np.ndarray, caption: str) -> np.ndarray:
    panel = cv2.copyMakeBorder(panel, _CAPTION_HEIGHT, 0, _GUTTER, _GUTTER, cv2.BORDER_CONSTANT, value=_PAPER)
    corner = (2 * _GUTTER, _CAPTION_HEIGHT - 10)
    return cv2.putText(panel, caption, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.6, _INK, 1, cv2.LINE_AA)


def _panels(
    image: np.ndarray, sensor: np.ndarray | None, depth: np.ndarray, window: _Window
) -> tuple[list[np.ndarray], str]:
    """One row's panels, with colours that span the depth in this window, and their legend."""
    shrink = _PANEL_SIDE / max(depth.shape)
    size = (max(1, round(depth.shape[0] * shrink)), max(1, round(depth.shape[1] * shrink)))
    result = _cropped(depth, window, size)
    known = result[np.isfinite(result)]
    limits = np.quantile(known, (0.01, 0.99)) if len(known) else np.ones(2)
    photo = _cropped_photo(image, window, size)
    if sensor is None:
        return [photo, colourise(result, limits)], "not measured"
    panels = [photo, colourise(_cropped(sensor, window, size), limits), colourise(result, limits)]
    return panels, f"red {limits[0]:.2f} m, blue {limits[1]:.2f} m"


def preview(image: np.ndarray, sensor: np.ndarray | None, depth: np.ndarray) -> np.ndarray:
    """Photo, sensor and result side by side, above a close-up of each."""
    close_up = _busiest_window(depth)
    whole_panels, whole_legend = _panels(image, sensor, depth, _WHOLE)
    close_panels, close_legend = _panels(image, sensor, depth, close_up)

    titles = ["Photo"] if sensor is None else ["Photo", f"LiDAR, {sensor.shape[1]} x {sensor.shape[0]}"]
    whole_titles = [*titles, f"Result, {depth.shape[1]} x {depth.shape[0]} ({whole_legend})"]
    close_titles = [*("Close-up" for _ in titles), f"Close-up ({close_legend})"]
    upper = map(_captioned, (_marked(panel, close_up) for panel in whole_panels), whole_titles)
    lower = map(_captioned, close_panels, close_titles)
    return np.vstack([np.hstack(list(upper)), np.hstack(list(lower))])
