"""Work on many frames: in parallel, in order, and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")


def progress(items: Iterable[T], stage: str, verbose: bool, total: int | None = None) -> Iterable[T]:
    return tqdm(items, stage, total, leave=False, unit="frame", mininterval=1, disable=not verbose)


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on as many threads as PyTorch may use. `items` is read on this thread, just ahead of the work, so it
    may decode a video."""
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        pending = deque[Future[R]]()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
