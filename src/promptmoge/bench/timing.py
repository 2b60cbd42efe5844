"""Clocks for calls in this process, and for whole commands."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from promptmoge.types.exceptions import InputError


class Row(NamedTuple):
    part: str
    what: str
    input: str
    seconds: float
    note: str = ""


def now() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def best_times(jobs: Sequence[Callable[[], object]], runs: int) -> list[float]:
    """The jobs take turns, so that a busy spell slows all alike. A first round warms them up."""

    def once(job: Callable[[], object]) -> float:
        start = now()
        job()
        return now() - start

    _, *rounds = ([once(job) for job in jobs] for _ in range(runs + 1))
    return [min(times) for times in zip(*rounds, strict=True)]


def time_python(arguments: Sequence[str | Path], until: str = "") -> tuple[float, str]:
    """Seconds of a new interpreter, to its end or to a line that starts with `until`; and its peak memory."""
    stopwatch = Path(__file__).with_name("stopwatch.py")
    run = subprocess.run([sys.executable, "-P", stopwatch, until, *arguments], capture_output=True, text=True)
    if run.returncode:
        raise InputError(f"a timed command failed: {run.stderr.strip()}")
    seconds, peak = json.loads(run.stdout)
    return seconds, f"{peak / 2**30:.2f} GiB"
