"""Replays a function as a CUDA graph, which spares the launch of each of its thousands of small kernels."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
_PLAIN_CALLS = 2  # let libraries choose algorithms and allocate, which capture forbids
_MAX_GRAPHS = 16  # each keeps its inputs and outputs; S trains on up to 16 shapes


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: list[Any]  # a graph always reads the same memory
    outputs: Tensors


class Graphed:
    """Captures a graph for each set of shapes, on its third call. Each call has its side effects exactly once.

    Once it holds `_MAX_GRAPHS`, other shapes run plainly.
    The function must neither wait for the GPU nor copy to it. Its tensors may come from the CPU.
    """

    def __init__(self, function: Callable[..., Tensors], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()  # graphs run one at a time, so they can share their memory
        self._calls = Counter[tuple]()
        self._captures: dict[tuple, _Capture] = {}

    def _on_device(self, arguments: tuple[Any, ...]) -> list[Any]:
        return [x.to(self._device, copy=True) if isinstance(x, Tensor) else x for x in arguments]

    def _run_plainly(self, arguments: list[Any]) -> Tensors:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._function(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _capture(self, arguments: list[Any]) -> _Capture:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream):
            return _Capture(graph, arguments, self._function(*arguments))

    def __call__(self, *arguments: Any) -> Tensors:
        shapes = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in arguments)
        self._calls[shapes] += 1
        with torch.cuda.device(self._device):
            if shapes not in self._captures:
                if self._calls[shapes] <= _PLAIN_CALLS or len(self._captures) == _MAX_GRAPHS:
                    return self._run_plainly(self._on_device(arguments))
                self._captures[shapes] = self._capture(self._on_device(arguments))
            graph, stored, outputs = self._captures[shapes]
            for target, source in zip(stored, arguments, strict=True):
                if isinstance(target, Tensor):
                    target.copy_(source)
            graph.replay()
            return {name: value.clone() for name, value in outputs.items()}
