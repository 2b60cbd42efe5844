"""The before-and-after picture."""

import cv2
import numpy as np

_PANEL = 640  # pixels along a panel's longer side
_ZOOM = 4
_PAPER, _INK = (255, 255, 255), (30, 30, 30)
_BAR = 34


def colourise(depth: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Near is red and far is blue, evenly in log depth; black is unknown."""
    known = np.isfinite(depth) & (depth > 0)
    near, far = np.log(limits)
    nearness = (far - np.log(np.where(known, depth, 1))) / max(far - near, 1e-3)
    levels = (10 + 235 * nearness.clip(0, 1)).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1] * known[..., None]


def _view(picture: np.ndarray, window: tuple[float, float, float], size: tuple[int, int]) -> np.ndarray:
    """The part at `window` = (left, top, side), in shares of the picture. Depth is never smoothed."""
    left, top, side = window
    if picture.dtype == np.uint8 and (shrink := size[0] / (side * picture.shape[1])) < 1:
        picture = cv2.resize(picture, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    rows, columns = (
        ((start + side * (np.arange(count) + 0.5) / count) * extent).astype(int).clip(0, extent - 1)
        for start, count, extent in zip((top, left), size[::-1], picture.shape, strict=False)
    )
    return picture[rows][:, columns]


def _busiest_window(depth: np.ndarray) -> tuple[float, float, float]:
    """Where there are most outlines."""
    log_depth = np.log(np.nan_to_num(_view(depth, (0, 0, 1), (256, 256)), posinf=1e3).clip(1e-3))
    outlines = np.minimum(np.abs(cv2.Laplacian(log_depth, -1)), 0.1)
    side = 256 // _ZOOM
    busy = cv2.GaussianBlur(outlines, (0, 0), side / 3)[side // 2 : -side // 2, side // 2 : -side // 2]
    left, top = cv2.minMaxLoc(busy)[3]
    return left / 256, top / 256, 1 / _ZOOM


def _captioned(panel: np.ndarray, caption: str) -> np.ndarray:
    panel = cv2.copyMakeBorder(panel, _BAR, 0, 3, 3, cv2.BORDER_CONSTANT, value=_PAPER)
    return cv2.putText(panel, caption, (6, _BAR - 10), cv2.FONT_HERSHEY_SIMPLEX, 0.6, _INK, 1, cv2.LINE_AA)


def preview(image: np.ndarray, sensor: np.ndarray | None, depth: np.ndarray) -> np.ndarray:
    """Photo, sensor and result side by side, above a close-up of each."""
    shrink = _PANEL / max(depth.shape)
    size = (max(1, round(depth.shape[1] * shrink)), max(1, round(depth.shape[0] * shrink)))
    pictures = (
        {"Photo": image}
        if sensor is None
        else {"Photo": image, f"LiDAR, {sensor.shape[1]} x {sensor.shape[0]}": sensor}
    )
    pictures[f"Result, {depth.shape[1]} x {depth.shape[0]}"] = depth
    rows: list[np.ndarray] = []
    close_up = _busiest_window(depth)
    for window in ((0.0, 0.0, 1.0), close_up):
        shown = _view(depth, window, size)
        limits = np.quantile(shown[np.isfinite(shown)], (0.01, 0.99)) if np.isfinite(shown).any() else np.ones(2)
        legend = "not measured" if sensor is None else f"red {limits[0]:.2f} m, blue {limits[1]:.2f} m"
        panels = []
        for title, picture in pictures.items():
            panel, title = _view(picture, window, size), "Close-up" if rows else title
            if picture is not image:
                panel, title = colourise(panel, limits), f"{title} ({legend})" if picture is depth else title
            panel = np.ascontiguousarray(panel)
            if not rows:
                left, top, width, height = np.multiply([*close_up, close_up[2]], size * 2).astype(int).tolist()
                cv2.rectangle(panel, (left, top, width, height), _PAPER)
            panels.append(_captioned(panel, title))
        rows.append(np.hstack(panels))
    return np.vstack(rows)
