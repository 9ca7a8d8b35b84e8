"""Opening a graph on the CPU, and what sessions on any device share."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import NDArray

Session: TypeAlias = ort.InferenceSession


def blank(spec: ort.NodeArg, free: int = 1) -> NDArray[Any]:
    """Zeros for an input. `free` is the size of each axis that the graph leaves open."""
    kind = spec.type.removeprefix("tensor(").removesuffix(")")
    shape = [size if isinstance(size, int) else free for size in spec.shape]
    return np.zeros(shape, np.float32 if kind == "float" else kind)


def one_node(operator: str, *examples: NDArray[Any]) -> bytes:
    """A model from `x0`, `x1` and so on to `y`. Inputs have their examples' types and ranks, and any size."""
    inputs = [
        ir.val(f"x{index}", ir.DataType.from_numpy(x.dtype), [f"x{index}.{axis}" for axis in range(x.ndim)])
        for index, x in enumerate(examples)
    ]
    node = ir.node(operator, inputs, outputs=[ir.val("y", inputs[0].dtype)])
    graph = ir.Graph(inputs, node.outputs, nodes=[node], opset_imports={"": 17}, name=operator)
    return bytes(ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString())


def common_options(threads: int) -> ort.SessionOptions:
    """What a session wants on any device."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # A plan for each shape of input would be kept for ever.
    options.enable_mem_pattern = False
    return options


def open_session(path: Path, threads: int) -> Session:
    options = common_options(threads)
    # The graphs are written as they should run; looking for rewrites would only delay the start.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Threads spin between the nodes of a run, and sleep between runs: sessions take turns on the same cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return Session(path, options, providers=["CPUExecutionProvider"])
