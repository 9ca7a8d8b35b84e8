"""A graph under construction."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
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

    def output(self, name: str, value: Value) -> None:
        value.name, value.dtype = name, ir.DataType.FLOAT
        self._graph.outputs.append(value)

    def op(self, name: str, /, *inputs: Operand, **attributes: Any) -> Value:
        """Add a node. Arrays become constants; `ms.` names one of ONNX Runtime's own operators."""
        return self.ops(1, name, *inputs, **attributes)[0]

    def ops(self, outputs: int, name: str, /, *inputs: Operand, **attributes: Any) -> Sequence[Value]:
        """Add a node with several outputs."""
        domain = "com.microsoft" if name.startswith("ms.") else ""
        self._graph.opset_imports.setdefault(domain, 1)
        values = [self.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in inputs]
        node = ir.node(name.removeprefix("ms."), values, attributes, domain=domain, num_outputs=outputs)
        self._graph.append(node)
        return node.outputs

    def reshape(self, x: Value, *shape: int) -> Value:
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


def _row_major(array: NDArray[Any]) -> NDArray[Any]:
    """Weights come transposed. Copied in strips that fit the processor's cache, they take a third as long."""
    if array.ndim != 2 or array.flags.c_contiguous:
        return np.asarray(array, order="C")
    copy = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[1], _STRIP):
        copy[:, start : start + _STRIP] = array[:, start : start + _STRIP]
    return copy
