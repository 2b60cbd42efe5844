"""Takes many scans through one function: here, or on Ray Data with a model in each worker."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from promptmoge.extras import needs_extra
from promptmoge.types.exceptions import InputError

Job = tuple[Path, Path]  # a scan, and its folder
ScanWriter = Callable[[Path, Path], str]  # takes a job, and returns its summary
_RETRIES = 5  # of a scan whose worker died; each goes on from the frames already written
_MAX_THREADS = 8  # for one worker; more gain little


class Outcome(NamedTuple):
    succeeded: bool
    message: str


def one_by_one(write: ScanWriter, jobs: list[Job]) -> Iterator[Outcome]:
    for job in jobs:
        try:
            yield Outcome(True, write(*job))
        except (InputError, OSError) as error:
            yield Outcome(False, str(error))


class _Worker:
    def __init__(self, prepare: Callable[[str], ScanWriter], device: str, folder: Path) -> None:
        self.prepare, self.device, self.folder = cache(prepare), device, folder

    def _write(self, scan: Path, out: Path) -> str:
        with chdir(self.folder):  # so that relative paths mean what they did to the user
            return self.prepare(self.device)(scan, out)

    def __call__(self, row: dict[str, str]) -> dict[str, Any]:
        """What the job prints comes back with its outcome, so that scans' messages do not mix."""
        printed = StringIO()
        with redirect_stdout(printed), redirect_stderr(StringIO()):  # the second takes the progress bars
            (outcome,) = one_by_one(self._write, [(Path(row["scan"]), Path(row["out"]))])
        if outcome.succeeded:
            outcome = Outcome(True, printed.getvalue() + outcome.message)
        return outcome._asdict()


class _Pool(NamedTuple):
    workers: int
    threads: int  # of each
    on_gpu: bool


def _size_pool(nodes: list[dict[str, float]], device: str, wanted: int | None, jobs: int) -> _Pool:
    """A worker for each GPU, or else for each core. `nodes` holds each machine's resources."""
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU")]
    on_gpu = device.startswith("cuda") or (device == "auto" and gpus > 0)
    capacity = gpus if on_gpu else sum(cores)
    if not capacity:
        raise InputError(f"Ray has no {'GPU' if on_gpu else 'CPU'} to work on")
    workers = min(wanted or capacity, capacity, jobs)
    return _Pool(workers, max(1, min(sum(cores) // workers, _MAX_THREADS, *cores)), on_gpu)


def on_ray(
    prepare: Callable[[str], ScanWriter], jobs: list[Job], device: str, address: str | None, workers: int | None
) -> Iterator[Outcome]:
    """`prepare` takes a device, and runs once in each worker. Outcomes come as scans finish."""
    if workers is not None and workers < 1:
        raise InputError("--workers must be at least 1")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:  # despite its name, on any system this keeps Ray's servers on loopback
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with needs_extra("cluster"):
        import ray
        import ray.data
    try:
        local = {} if address else {"include_dashboard": False}
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)  # type: ignore[arg-type]
    except (ConnectionError, ValueError) as error:
        raise InputError(f"{address}: cannot join a Ray cluster there ({str(error).splitlines()[0]})") from error
    try:
        pool = _size_pool([node["Resources"] for node in ray.nodes() if node["Alive"]], device, workers, len(jobs))
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        scans = ray.data.from_items([{"scan": str(s), "out": str(o)} for s, o in jobs], override_num_blocks=len(jobs))
        outcomes = scans.map(
            _Worker,
            fn_constructor_args=(prepare, "cuda" if pool.on_gpu else device, Path.cwd()),
            compute=ray.data.ActorPoolStrategy(
                min_size=1, max_size=pool.workers, initial_size=pool.workers, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=pool.threads,
            num_gpus=int(pool.on_gpu),
            max_restarts=-1,
            max_task_retries=_RETRIES,
        )
        yield from (Outcome(**row) for row in outcomes.iter_rows())
    except ray.exceptions.RayError as error:
        raise InputError(
            f"Ray gave up ({str(error).strip().splitlines()[-1]}); the same command goes on from there"
        ) from error
    finally:
        ray.shutdown()
