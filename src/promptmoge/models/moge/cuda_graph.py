"""Replays the network's dense part as a CUDA graph, which spares a thousand kernel launches a frame."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Decode = Callable[[Tensor, Tensor | None, int], dict[str, Tensor]]
_WARM_UP_RUNS = 3  # lets libraries choose algorithms and allocate, which capture forbids


class _Capture(NamedTuple):
    signature: tuple
    graph: torch.cuda.CUDAGraph
    image: Tensor
    prompt: Tensor | None
    outputs: dict[str, Tensor]


class GraphedDecode:
    """Keeps the graph of the latest input shapes only, since each graph holds all its activations' memory."""

    def __init__(self, decode: Decode) -> None:
        self._decode = decode
        self._latest: _Capture | None = None

    def _capture(self, signature: tuple, image: Tensor, prompt: Tensor | None, num_tokens: int) -> _Capture:
        image = image.clone()  # a graph always reads the same memory
        prompt = None if prompt is None else prompt.clone()
        side_stream = torch.cuda.Stream()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            for _ in range(_WARM_UP_RUNS):
                self._decode(image, prompt, num_tokens)
        torch.cuda.current_stream().wait_stream(side_stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = self._decode(image, prompt, num_tokens)
        return _Capture(signature, graph, image, prompt, outputs)

    def __call__(self, image: Tensor, prompt: Tensor | None, num_tokens: int) -> dict[str, Tensor]:
        signature = (image.shape, None if prompt is None else prompt.shape, num_tokens)
        with torch.cuda.device(image.device):
            if self._latest is None or self._latest.signature != signature:
                self._latest = None  # frees the old graph before the new one is made
                self._latest = self._capture(signature, image, prompt, num_tokens)
            self._latest.image.copy_(image)
            if self._latest.prompt is not None and prompt is not None:
                self._latest.prompt.copy_(prompt)
            self._latest.graph.replay()
            return {name: value.clone() for name, value in self._latest.outputs.items()}
