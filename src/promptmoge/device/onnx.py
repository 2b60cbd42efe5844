"""S as an ONNX file."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from promptmoge.device.manifest import save_manifest
from promptmoge.device.reference import Reference
from promptmoge.device.self_test import SelfTest
from promptmoge.device.small_graph import OnnxGraph, expected_of
from promptmoge.extras import needs_extra
from promptmoge.models.small.model import SmallModel

with needs_extra("device"):
    import onnxruntime
    from onnxscript import optimizer

MODEL_FILE = "model.onnx"
_TOLERANCE = 1e-4  # of depth; float32 leaves only the photo's resize to differ
_OPSET = 18  # the first with an antialiased resize


def _save_graph(model: SmallModel, frame: Reference, path: Path) -> None:
    graph = OnnxGraph(model).eval()
    program = torch.onnx.export(
        graph,
        tuple(map(torch.from_numpy, frame)),
        input_names=frame._fields,
        output_names=graph.outputs,
        opset_version=_OPSET,
        dynamo=True,
        optimize=False,  # it takes minutes, and runtimes do all but the constant folding as they load a graph
        verbose=False,
    )
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph:  # stack traces, with this machine's paths
        node.metadata_props.clear()
    program.save(path, external_data=False)


def export_onnx(model: SmallModel, frame: Reference, folder: Path) -> dict[str, Any]:
    """Saves the graph, checks it in ONNX Runtime, and returns the manifest."""
    _save_graph(model, frame, folder / MODEL_FILE)
    session = onnxruntime.InferenceSession(folder / MODEL_FILE, providers=["CPUExecutionProvider"])
    (depth,) = session.run(["depth"], frame._asdict())
    test = SelfTest.of(partial(expected_of, model), frame)
    checked = {"difference": test.require(depth, _TOLERANCE, "in ONNX Runtime, the graph")}
    return save_manifest(folder, test, _TOLERANCE, model=MODEL_FILE, checked=checked)
