"""A graph under construction."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import DTypeLike, NDArray

Value = ir.Value
Operand = Value | NDArray[Any] | np.generic | None

_INLINE_BYTES = 1024
_ALIGNMENT = 4096
_STRIP = 64


class Graph:
    """Writes `path` and, beside it, a file of weights. Each goes to disk at once, so memory stays small."""

    def __init__(self, path: Path, opset: int = 21) -> None:
        self.opset = opset
        self._path = path
        self._inputs: dict[str, Value] = {}
        self._weights = path.with_suffix(".weights")
        self._graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name=path.stem)

    def input(self, name: str, shape: Sequence[int | str], dtype: DTypeLike = np.float32) -> Value:
        """Asking again by the same name gives the same input."""
        if name not in self._inputs:
            self._inputs[name] = ir.val(name, ir.DataType.from_numpy(np.dtype(dtype)), shape)
            self._graph.inputs.append(self._inputs[name])
        return self._inputs[name]

    def has_input(self, name: str) -> bool:
        return name in self._inputs

    def output(self, name: str, value: Value, dtype: DTypeLike = np.float32) -> None:
        value.name, value.dtype = name, ir.DataType.from_numpy(np.dtype(dtype))
        self._graph.outputs.append(value)

    def op(self, name: str, /, *inputs: Operand, **attributes: Any) -> Value:
        """Add a node. Arrays become constants; `ms.` names one of ONNX Runtime's own operators."""
        return self.ops(1, name, *inputs, **attributes)[0]

    def ops(self, outputs: int, name: str, /, *inputs: Operand, **attributes: Any) -> Sequence[Value]:
        """Add a node with several outputs."""
        values = [self.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in inputs]
        node = _node(name, values, attributes, outputs)
        self._graph.opset_imports.setdefault(node.domain, 1)
        self._graph.append(node)
        return node.outputs

    def reshape(self, x: Value, *shape: int) -> Value:
        """A 0 keeps that axis as it is."""
        return self.op("Reshape", x, np.array(shape, np.int64))

    def constant(self, data: NDArray[Any] | np.generic) -> Value:
        array = _row_major(np.asarray(data))
        name = f"constant_{len(self._graph.initializers)}"
        tensor: ir.TensorProtocol = ir.Tensor(array, name=name)
        if array.nbytes > _INLINE_BYTES:
            with self._weights.open("ab") as file:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                tensor = ir.ExternalTensor(
                    self._weights.name,
                    file.tell(),
                    array.nbytes,
                    tensor.dtype,
                    shape=ir.Shape(array.shape),
                    name=name,
                )
                file.write(array.data)
        value = ir.val(name, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def save(self) -> None:
        ir.save(ir.Model(self._graph, ir_version=10), self._path)


def run_node(
    name: str,
    *inputs: NDArray[Any],
    outputs: int = 1,
    result: ir.DataType = ir.DataType.FLOAT,
    **attributes: Any,
) -> NDArray[Any]:
    """One operator's first output, to find out what the runtime can do on this CPU."""
    feeds = {f"x{index}": array for index, array in enumerate(inputs)}
    values = [ir.val(key, ir.DataType.from_numpy(array.dtype), array.shape) for key, array in feeds.items()]
    node = _node(name, values, attributes, outputs)
    node.outputs[0].dtype = result
    graph = ir.Graph(
        values, node.outputs[:1], nodes=[node], opset_imports={node.domain: 1, "": 17}, name=name
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString()
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    return np.asarray(session.run(None, feeds)[0])


def _node(name: str, inputs: Sequence[Value | None], attributes: dict[str, Any], outputs: int) -> ir.Node:
    domain = "com.microsoft" if name.startswith("ms.") else ""
    return ir.node(name.removeprefix("ms."), inputs, attributes, domain=domain, num_outputs=outputs)


def _row_major(array: NDArray[Any]) -> NDArray[Any]:
    """Weights come transposed. Copied in strips that fit the processor's cache, they take a third as long."""
    if array.ndim != 2 or array.flags.c_contiguous:
        return np.asarray(array, order="C")
    copy = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[1], _STRIP):
        copy[:, start : start + _STRIP] = array[:, start : start + _STRIP]
    return copy
