"""Clocks for calls in this process, and for whole commands."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from promptmoge.core.errors import InputError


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


def time_python(arguments: Sequence[str | Path], until: str | None = None) -> tuple[float, str]:
    """Seconds of a new interpreter, to its end or to a line that starts with `until`; and its peak memory."""
    start, said = time.perf_counter(), []
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.stdout is not None
    with process.stdout:
        for line in process.stdout:
            said.append(line.strip())
            if until and line.startswith(until):
                process.kill()
                break
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode > 0 or (process.returncode < 0 and not until):
        raise InputError(f"a timed command failed: {' '.join(said[-1:])}")
    gibibytes = usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    return time.perf_counter() - start, f"{gibibytes:.2f} GiB"
