"""A decoder whose state stays on the GPU between steps."""

from collections.abc import Sequence

import numpy as np
import onnxruntime as ort

from ..checkpoint import Checkpoint, Floats
from ..engine.decoder import Decoder
from ..graphs import Llama
from .placement import open_on, session_options
from .sessions import Session, one_node
from .targets import Target

_TOKEN_AXIS = np.array([2])


class GpuDecoder(Decoder):
    def __init__(self, description: Llama, checkpoint: Checkpoint, session: Session, target: Target) -> None:
        super().__init__(description, checkpoint, session)
        self._device = target.provider.short_name
        # The buffers of a node that the GPU left to the CPU belong with that node.
        inputs = zip(session.get_inputs(), session.get_input_memory_infos(), strict=True)
        self._device_ids = {spec.name: memory.device_id for spec, memory in inputs if memory.name != "Cpu"}
        self._pad = self._slice = None
        if target.provider.plugin is None:  # A plugin's buffers serve only the session that made them.
            # Most of a cache is spare. These graphs let only the tokens in use travel to and from the GPU.
            cache, integers = next(iter(self.zeros("cache.").values())), np.zeros(1, np.int64)
            graphs = one_node("Pad", cache, integers), one_node("Slice", cache, *[integers] * 3)
            self._pad, self._slice = (open_on(target, graph, session_options(1)) for graph in graphs)

    def hold(self, name: str, array: Floats) -> ort.OrtValue:
        if name not in self._device_ids:
            return super().hold(name, array)
        if self._device == "cuda":
            return ort.OrtValue.ortvalue_from_numpy(array, "cuda", self._device_ids[name])
        buffer = self.session.create_ortvalue_from_shape_and_type(array.shape, array.dtype, self._device)
        ort.copy_tensors([super().hold(name, array)], [buffer])
        return buffer

    def read(self, buffer: ort.OrtValue) -> Floats:
        if buffer.device_name() != "webgpu":
            return super().read(buffer)
        array = np.empty(buffer.shape(), np.float32)
        ort.copy_tensors([buffer], [ort.OrtValue.ortvalue_from_numpy(array)])
        return array

    def hold_cache(self, name: str, parts: Sequence[Floats], capacity: int) -> ort.OrtValue:
        if self._pad is None:
            return super().hold_cache(name, parts, capacity)
        tokens = np.concatenate(parts, 2)
        if not tokens.size:  # Kernels differ on whether nothing can be padded.
            tokens = self.zeros(name)[name]
        spare = capacity - tokens.shape[2]
        binding = self._pad.io_binding()
        binding.bind_cpu_input("x0", tokens)
        binding.bind_cpu_input("x1", np.array([0, 0, 0, 0, 0, 0, spare, 0]))
        where = (self._device, self._device_ids[name]) if name in self._device_ids else ("cpu", 0)
        binding.bind_output("y", *where)
        self._pad.run_with_iobinding(binding)
        binding.clear_binding_inputs()  # The output keeps the binding alive.
        return binding.get_outputs()[0]

    def read_cache(self, buffer: ort.OrtValue, start: int, stop: int) -> Floats:
        if self._slice is None:
            return super().read_cache(buffer, start, stop)
        feeds = {"x0": buffer, "x1": np.array([start]), "x2": np.array([stop]), "x3": _TOKEN_AXIS}
        return np.array(self._slice.run(None, feeds)[0])
