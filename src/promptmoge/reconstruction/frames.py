"""Runs a model over a scan's frames, one at a time."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Any

from tqdm import tqdm

from promptmoge.geometry.poses import pick_keyframes
from promptmoge.inference.frames import infer_frame
from promptmoge.models.contract import DepthModel
from promptmoge.types.capture import Capture, Record
from promptmoge.types.exceptions import InputError
from promptmoge.types.frame import Frame
from promptmoge.types.prediction import Prediction

Warn = Callable[[str], None]


def keyframes(records: list[Record]) -> list[Record]:
    return [records[n] for n in pick_keyframes([r.pose for r in records], [r.timestamp for r in records])]


def predictions(
    model: DepthModel, capture: Capture, records: list[Record], options: Mapping[str, Any], warn: Warn
) -> Iterator[tuple[Frame, Prediction]]:
    """A frame that cannot be used is reported and passed over. The next is decoded while the model works."""
    with ThreadPoolExecutor(1) as reader:
        reads = chain((reader.submit(capture.read, record) for record in records), [None])
        for record, (read, _) in zip(
            tqdm(records, "depth", unit="frame", leave=False, mininterval=1), pairwise(reads), strict=True
        ):
            assert read is not None
            try:
                prediction = infer_frame(model, frame := read.result(), calibration_lut=capture.calibration, **options)
            except InputError as error:
                warn(f"skipped frame {record.name}: {error}")
            else:
                yield frame, prediction


def in_background(work: Callable[[Frame, Prediction], None], results: Iterator[tuple[Frame, Prediction]]) -> None:
    """Does `work` on each result, in order, while the next is made. One waits at most, which bounds memory."""
    with ThreadPoolExecutor(1) as worker:
        pending = worker.submit(lambda: None)
        for result in results:
            pending.result()
            pending = worker.submit(work, *result)
        pending.result()
