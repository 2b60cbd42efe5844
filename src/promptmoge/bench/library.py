"""Times of calls from Python: each model beside its rivals, the stages of a frame, and the trainer's feeds."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from torch import nn

from promptmoge.bench.inputs import USUAL, write_frame
from promptmoge.bench.rivals import build_rival, is_light, rival_of
from promptmoge.bench.timing import Job, Row, best_times, now
from promptmoge.evaluation.predictors import BASELINES, Request
from promptmoge.inference.frames import infer_frame
from promptmoge.inference.pipeline import infer_batch
from promptmoge.io.loose_files import read_frame
from promptmoge.io.results import write_result
from promptmoge.models.contract import DepthModel
from promptmoge.simulation.sensor import Reading
from promptmoge.training.examples import ExampleStream
from promptmoge.training.recipes import Paper
from promptmoge.training.rendered import RenderedCrops
from promptmoge.training.small_recipes import Small
from promptmoge.types.frame import Frame

_BATCH_SIZE = 16
_TIMED_OUTPUTS = ("depth", "uncertainty", "points", "normal")


def _time_size(
    models: Mapping[str, DepthModel], size: str, frame: Frame, device: torch.device, runs: int
) -> Iterator[Row]:
    assert frame.depth is not None and frame.confidence is not None
    # PromptDA works at 756×1008 whatever the photo, so it is timed on the usual one only.
    rivals = {name: rival_of(model) for name, model in models.items()} if size == USUAL else {}
    others = {name: build_rival(name, device) for name in sorted(set(rivals.values()))}
    others["interpolation"] = BASELINES["interpolation"]
    request = Request(frame.image, Reading(frame.depth, frame.confidence), frame.image.shape[:2])

    jobs: dict[str, Job] = {name: partial(infer_frame, model, frame) for name, model in models.items()}
    jobs |= {name: partial(predictor.run, request) for name, predictor in others.items()}
    times = best_times(jobs, runs)
    for name, seconds in times.items():
        note = f"{times[rivals[name]] / seconds:.1f}× {rivals[name]}" if name in rivals else ""
        yield Row("models", name, size, seconds, note)


def _time_batches(name: str, model: DepthModel, frame: Frame, runs: int) -> Row:
    images, depths, confidences = ([x] * _BATCH_SIZE for x in (frame.image, frame.depth, frame.confidence))
    job = partial(infer_batch, model, images, depths, confidences, outputs=("depth",))  # type: ignore[arg-type]
    seconds = best_times({name: job}, runs)[name] / _BATCH_SIZE
    return Row("models", f"{name}, depth only, in batches", USUAL, seconds, f"{1 / seconds:.1f} frames a second")


def time_models(
    models: Mapping[str, DepthModel], frames: Mapping[str, Frame], device: torch.device, runs: int
) -> Iterator[Row]:
    for size, frame in frames.items():
        yield from _time_size(models, size, frame, device, runs)
    for name, model in models.items():
        if is_light(model):  # a heavy one's batch may not fit in memory
            yield _time_batches(name, model, frames[USUAL], runs)


def _parts(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Its top-level modules. A container is never called itself, so its members stand in for it."""
    for name, part in model.named_children():
        if isinstance(part, nn.ModuleDict | nn.ModuleList):
            yield from ((f"{name} {member_name}", member) for member_name, member in part.named_children())
        else:
            yield name, part


def _module_times(model: DepthModel, frame: Frame) -> dict[str, float]:
    times = defaultdict[str, float](float)

    def start(name: str, *_: object) -> None:
        times[name] -= now()

    def stop(name: str, *_: object) -> None:
        times[name] += now()

    infer_frame(model, frame)  # to warm up
    with ExitStack() as hooks:
        for name, part in _parts(model):
            hooks.enter_context(part.register_forward_pre_hook(partial(start, name)))
            hooks.enter_context(part.register_forward_hook(partial(stop, name)))
        began = now()
        infer_frame(model, frame)
        total = now() - began
    return times | {"outside its modules": total - sum(times.values())}


def _output_times(model: DepthModel, frame: Frame, runs: int) -> dict[str, float]:
    """What each output adds to the time of those before it."""
    jobs = {
        output: partial(infer_frame, model, frame, outputs=_TIMED_OUTPUTS[: number + 1])
        for number, output in enumerate(_TIMED_OUTPUTS)
    }
    times, before = {}, 0.0
    for output, total in best_times(jobs, runs).items():
        times[output], before = total - before, total
    return times


def time_stages(models: Mapping[str, DepthModel], frame: Frame, scratch: Path, runs: int) -> Iterator[Row]:
    photo, depth, confidence = write_frame(scratch, frame)
    prediction = infer_frame(next(iter(models.values())), frame)
    jobs: dict[str, Job] = {
        "decoding": partial(read_frame, photo, depth, confidence),
        "writing every file": partial(write_result, scratch, frame, prediction, {}),
    }
    for what, seconds in best_times(jobs, runs).items():
        yield Row("stages", what, USUAL, seconds)
    for name, model in models.items():
        times = {f"{name}: {module}": seconds for module, seconds in _module_times(model, frame).items()}
        if is_light(model):  # beside a heavy network, an output's time is lost in the noise
            times |= {f"{name}, to return {output}": s for output, s in _output_times(model, frame, runs).items()}
        yield from (Row("stages", what, USUAL, seconds) for what, seconds in times.items())


def time_feeds(seed: int) -> Iterator[Row]:
    """One worker's time for a batch, after as many batches to warm up as are timed."""
    small, paper = Small(seed=seed), Paper(seed=seed)
    feeds = {
        "train small": (RenderedCrops(seed, small.batch_size, small.cells), 40),
        "train paper": (ExampleStream(paper, paper.tokens, range(paper.batch_size)), 3),
    }
    for name, (feed, batches) in feeds.items():
        ends = []
        for step in range(2 * batches):
            feed[step]
            ends.append(time.perf_counter())
        yield Row("feeds", name, "a batch of rendered frames", (ends[-1] - ends[batches - 1]) / batches)
