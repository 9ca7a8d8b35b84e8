"""A decoder whose state stays on the GPU between steps."""

import numpy as np
import onnxruntime as ort

from ..checkpoint import Checkpoint, Floats
from ..engine.decoder import Decoder
from ..graphs import Llama
from .sessions import Session
from .targets import Target


class GpuDecoder(Decoder):
    def __init__(self, description: Llama, checkpoint: Checkpoint, session: Session, target: Target) -> None:
        super().__init__(description, checkpoint, session)
        self._device = target.provider.short_name
        # The buffers of a node that the GPU left to the CPU belong with that node.
        inputs = zip(session.get_inputs(), session.get_input_memory_infos(), strict=True)
        self._device_ids = {spec.name: memory.device_id for spec, memory in inputs if memory.name != "Cpu"}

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
