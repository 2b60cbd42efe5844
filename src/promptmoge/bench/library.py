"""Times of calls from Python: each model beside its rivals, the stages of a frame, and the trainer's feeds."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from promptmoge.bench.inputs import USUAL, write_frame
from promptmoge.bench.timing import Row, best_times, now
from promptmoge.evaluation.predictors import BASELINES, of_promptda
from promptmoge.extras import needs_extra
from promptmoge.inference.frames import infer_frame
from promptmoge.inference.pipeline import infer_batch
from promptmoge.io.loose_files import read_frame
from promptmoge.io.results import write_result
from promptmoge.models.contract import DepthModel
from promptmoge.models.moge.model import MogeModel
from promptmoge.simulation.sensor import Reading
from promptmoge.training.examples import ExampleStream
from promptmoge.training.recipes import Paper
from promptmoge.training.rendered import RenderedCrops
from promptmoge.training.small_recipes import Small
from promptmoge.types.frame import Frame

# The backbone's width and blocks, the blocks that are read, and the decoder's widths.
_RIVALS = {
    "PromptDA-S": (384, 12, (3, 6, 9, 12), (48, 96, 192, 384), 64),
    "PromptDA-L": (1024, 24, (5, 12, 18, 24), (256, 512, 1024, 1024), 256),
}
_BATCH = 16


def _promptda(name: str, device: torch.device) -> torch.nn.Module:
    """With random weights, which take as long as trained ones."""
    with needs_extra("research"):
        import transformers
    width, blocks, taps, neck, fusion = _RIVALS[name]
    backbone = {
        "model_type": "dinov2",
        "hidden_size": width,
        "num_hidden_layers": blocks,
        "num_attention_heads": width // 64,
    }
    backbone |= {"image_size": 518, "out_indices": list(taps), "reshape_hidden_states": False}
    decoder = {"reassemble_hidden_size": width, "neck_hidden_sizes": list(neck), "fusion_hidden_size": fusion}
    config = transformers.PromptDepthAnythingConfig.from_dict({"backbone_config": backbone, **decoder})
    network: torch.nn.Module = transformers.PromptDepthAnythingForDepthEstimation(config)
    return network.to(device).eval()


def _rival_of(model: DepthModel) -> str:
    return "PromptDA-L" if isinstance(model, MogeModel) else "PromptDA-S"


def time_models(
    models: Mapping[str, DepthModel], frames: Mapping[str, Frame], device: torch.device, runs: int
) -> Iterator[Row]:
    """PromptDA works at 756×1008 whatever the photo, so it is timed on the usual one only."""
    for size, frame in frames.items():
        assert frame.depth is not None and frame.confidence is not None
        rivals = {_rival_of(model) for model in models.values() if size == USUAL}
        others = {name: of_promptda(_promptda(name, device)) for name in sorted(rivals)} | {
            "interpolation": BASELINES["interpolation"]
        }
        jobs: dict[str, Callable[[], object]] = {
            name: partial(infer_frame, model, frame) for name, model in models.items()
        }
        jobs |= {
            n: partial(p.run, frame.image, Reading(frame.depth, frame.confidence), frame.image.shape[:2])
            for n, p in others.items()
        }
        times = dict(zip(jobs, best_times(list(jobs.values()), runs), strict=True))
        for name, seconds in times.items():
            rival = _rival_of(models[name]) if name in models and rivals else None
            yield Row("models", name, size, seconds, f"{times[rival] / seconds:.1f}× {rival}" if rival else "")
    for name, model in models.items() if USUAL in frames else ():
        if not isinstance(model, MogeModel):
            columns = [[x] * _BATCH for x in (frames[USUAL].image, frames[USUAL].depth, frames[USUAL].confidence)]
            (seconds,) = best_times([partial(infer_batch, model, *columns, outputs=("depth",))], runs)  # type: ignore[arg-type]
            yield Row(
                "models",
                f"{name}, depth only, in batches",
                USUAL,
                seconds / _BATCH,
                f"{_BATCH / seconds:.1f} frames a second",
            )


def _module_times(model: MogeModel, frame: Frame) -> dict[str, float]:
    parts = {name: part for name, part in model.named_children() if name != "heads"}
    parts |= {f"{name} head": head for name, head in model.heads.items()}
    times = defaultdict[str, float](float)

    def add(name: str, sign: int, *_: object) -> None:
        times[name] += sign * now()

    infer_frame(model, frame)
    with ExitStack() as hooks:
        for name, part in parts.items():
            hooks.enter_context(part.register_forward_pre_hook(partial(add, name, -1)))
            hooks.enter_context(part.register_forward_hook(partial(add, name, 1)))
        start = now()
        infer_frame(model, frame)
        return times | {"prompt, attachment and geometry": now() - start - sum(times.values())}


def time_stages(models: Mapping[str, DepthModel], frame: Frame, scratch: Path, runs: int) -> Iterator[Row]:
    files, prediction = write_frame(scratch, frame), infer_frame(next(iter(models.values())), frame)
    jobs = [
        partial(read_frame, files[0], files[1], files[2], None),
        partial(write_result, scratch / "result", frame, prediction, {}),
    ]
    for what, seconds in zip(("decoding", "writing every file"), best_times(jobs, runs), strict=True):  # type: ignore[arg-type]
        yield Row("stages", what, USUAL, seconds)
    for name, model in models.items():
        if isinstance(model, MogeModel):
            times = _module_times(model, frame)
        else:
            outputs = ("depth", "uncertainty", "points", "normal")
            totals = best_times(
                [partial(infer_frame, model, frame, outputs=outputs[: n + 1]) for n in range(len(outputs))], runs
            )
            times = {
                output: after - before for output, before, after in zip(outputs, [0, *totals], totals, strict=False)
            }
        yield from (Row("stages", f"{name}: {stage}", USUAL, seconds) for stage, seconds in times.items())


def time_feeds(seed: int) -> Iterator[Row]:
    """One worker's time for a batch, after its first few."""
    small, paper = Small(seed=seed), Paper(seed=seed)
    feeds = {
        "train small": (RenderedCrops(seed, small.batch_size, small.cells), 40),
        "train paper": (ExampleStream(paper, paper.tokens, range(paper.batch_size)), 3),
    }
    for name, (feed, count) in feeds.items():
        ends = [time.perf_counter() for step in range(2 * count) if feed[step]]
        yield Row("feeds", name, "a batch of rendered frames", (ends[-1] - ends[count - 1]) / count)
