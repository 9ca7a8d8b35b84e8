"""Opening a graph on the CPU."""

from pathlib import Path
from typing import Any, TypeAlias

import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import NDArray

Session: TypeAlias = ort.InferenceSession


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


def run_node(
    name: str,
    *inputs: NDArray[Any],
    outputs: int = 1,
    result: ir.DataType = ir.DataType.FLOAT,
    **attributes: Any,
) -> NDArray[Any]:
    """One operator's first output, to find out what the runtime can do here. `ms.` names one of its own."""
    domain = "com.microsoft" if name.startswith("ms.") else ""
    feeds = {f"x{index}": array for index, array in enumerate(inputs)}
    values = [ir.val(key, ir.DataType.from_numpy(array.dtype), array.shape) for key, array in feeds.items()]
    node = ir.node(name.removeprefix("ms."), values, attributes, domain=domain, num_outputs=outputs)
    node.outputs[0].dtype = result
    graph = ir.Graph(values, node.outputs[:1], nodes=[node], opset_imports={domain: 1, "": 17}, name=name)
    options = common_options(threads=1)
    options.log_severity_level = 4
    model = ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString()
    found: NDArray[Any] = Session(model, options, ["CPUExecutionProvider"], enable_fallback=False).run(
        None, feeds
    )[0]
    return found
