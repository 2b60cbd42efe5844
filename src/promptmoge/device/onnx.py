"""S as an ONNX file."""

from pathlib import Path
from typing import Any

import torch

from promptmoge.device.manifest import Reference, require_agreement, write_manifest
from promptmoge.device.small_graph import OnnxGraph, expected_of
from promptmoge.extras import needs_extra
from promptmoge.models.small.model import SmallModel

with needs_extra("device"):
    import onnxruntime
    from onnxscript import optimizer

MODEL_FILE = "model.onnx"
_TOLERANCE = 1e-4


def export_onnx(model: SmallModel, frame: Reference, folder: Path) -> dict[str, Any]:
    graph, path = OnnxGraph(model).eval(), folder / MODEL_FILE
    inputs, names = tuple(map(torch.from_numpy, frame)), {"input_names": frame._fields, "output_names": graph.outputs}
    # The exporter's own optimising takes minutes. Runtimes do all but the folding as they load a graph.
    program = torch.onnx.export(graph, inputs, opset_version=18, optimize=False, verbose=False, **names)  # type: ignore[arg-type]
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph:  # stack traces, with this machine's paths
        node.metadata_props.clear()
    program.save(path, external_data=False)
    (depth,) = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(["depth"], frame._asdict())
    expected = expected_of(model, frame)
    checked = {"difference": require_agreement(depth, expected, _TOLERANCE, "in ONNX Runtime, the graph")}
    return write_manifest(folder, frame, expected, _TOLERANCE, model=MODEL_FILE, checked=checked)
