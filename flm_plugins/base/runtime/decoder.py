"""A decoder's session and embeddings. A `Memory` runs it."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime as ort

from .checkpoint import Checkpoint, Floats
from .graphs import Llama
from .sessions import Session

if TYPE_CHECKING:
    from .opening import Opening


class Decoder:
    most_rows = sys.maxsize
    """That one run of the session may be given."""
    opening: "Opening | None" = None
    """Only a decoder that rounds needs one."""

    def __init__(self, description: Llama, checkpoint: Checkpoint, session: Session) -> None:
        self.description = description
        self.session = session
        self._checkpoint = checkpoint

    def embed(self, ids: Iterable[int]) -> Floats:
        d = self.description
        return self._checkpoint.rows(d.embeddings, (d.vocabulary, d.width), ids)

    def inputs(self, prefix: str) -> list[ort.NodeArg]:
        return [spec for spec in self.session.get_inputs() if spec.name.startswith(prefix)]

    def hold(self, name: str, array: Floats) -> ort.OrtValue:
        """The array as a buffer, in the memory from which the session reads the input `name`."""
        return ort.OrtValue.ortvalue_from_numpy(array)

    def read(self, buffer: ort.OrtValue) -> Floats:
        """What a buffer holds; on the CPU, not a copy."""
        return np.asarray(buffer.numpy())
