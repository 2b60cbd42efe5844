"""Clocks for calls in this process, and for whole commands."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from promptmoge.types.exceptions import InputError

Job = Callable[[], object]


class Row(NamedTuple):
    part: str
    what: str
    input: str
    seconds: float
    note: str = ""


class Timed(NamedTuple):
    seconds: float
    peak_memory: str  # empty where the system does not say


def now() -> float:
    """Once the GPU, if any, has finished its queued work."""
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def _seconds(job: Job) -> float:
    start = now()
    job()
    return now() - start


def best_times(jobs: Mapping[str, Job], runs: int) -> dict[str, float]:
    """The jobs take turns, so that a busy spell slows all alike. A first round warms them up."""
    for job in jobs.values():
        job()
    rounds = [{name: _seconds(job) for name, job in jobs.items()} for _ in range(runs)]
    return {name: min(times[name] for times in rounds) for name in jobs}


def time_python(arguments: Sequence[str | Path], runs: int = 1, until: str = "") -> Timed:
    """The best run of a new interpreter, to its end or to a line that starts with `until`."""
    command = [sys.executable, "-P", Path(__file__).with_name("stopwatch.py"), until, *arguments]
    results = []
    for _ in range(runs):
        run = subprocess.run(list(map(str, command)), capture_output=True, errors="replace")
        if run.returncode:
            raise InputError(f"a timed command failed: {run.stderr.strip()}")
        seconds, peak_bytes = json.loads(run.stdout)
        results.append(Timed(seconds, "" if peak_bytes is None else f"{peak_bytes / 2**30:.2f} GiB"))
    return min(results)
