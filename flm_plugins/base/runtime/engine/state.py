"""What a decoder remembers of one sequence, and its plain form: unquantised keys and values, anywhere."""

from abc import ABC, abstractmethod

import numpy as np
import onnxruntime as ort

from ..architecture import Positions
from ..checkpoint import Floats
from ..graphs.layers.packing import Packing
from .decoder import Decoder, bind_in_place
from .snapshot import Arrays, Segment, Snapshot


class DecoderState(ABC):
    hidden: Floats
    """The output for the last token fed."""

    def __init__(self, decoder: Decoder, snapshot: Snapshot | None) -> None:
        self.decoder = decoder
        self.length = snapshot.length if snapshot else 0
        self.segments = snapshot.segments if snapshot else ()
        if snapshot:
            self.hidden = snapshot.hidden

    @abstractmethod
    def feed(self, embeddings: Floats, positions: Positions) -> Floats:
        """Append tokens, and return their outputs, (tokens, width)."""

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    def close(self) -> None:
        """Give up whatever it shares with other sequences."""
        return

    def advance(self, outputs: Floats) -> None:
        """Count the tokens of a pass that gave these outputs."""
        self.length += len(outputs)
        self.hidden = outputs[-1].copy()


class PlainState(DecoderState):
    """The graph appends to `cache.*` buffers. Its rounding depends on how tokens are grouped into passes."""

    def __init__(self, decoder: Decoder, capacity: int, snapshot: Snapshot | None = None) -> None:
        super().__init__(decoder, snapshot)
        self._binding = binding = decoder.session.io_binding()
        self._saved = self.length
        """How many tokens the segments hold."""
        states = decoder.zeros("state.") | (snapshot.states if snapshot else {})
        self._states = {
            name: bind_in_place(binding, name, decoder.hold(name, x.copy())) for name, x in states.items()
        }
        self._caches = {
            name: self._open_cache(name, token, capacity) for name, token in decoder.zeros("cache.").items()
        }

    def _open_cache(self, name: str, token: Floats, capacity: int) -> ort.OrtValue:
        parts = [token[:, :, :0], *(each.arrays[name] for each in self.segments)]
        return bind_in_place(self._binding, name, self.decoder.hold_cache(name, parts, capacity))

    def feed(self, embeddings: Floats, positions: Positions) -> Floats:
        length = np.array(self.length + len(embeddings), np.int32)
        lengths: Arrays = {"length": length, "last_index": length[None] - 1}
        outputs = self.decoder.run(self._binding, Packing([len(embeddings)]), embeddings, positions, lengths)
        self.advance(outputs)
        return outputs

    def snapshot(self) -> Snapshot:
        unsaved = self._saved, self.length
        arrays = {name: self.decoder.read_cache(buffer, *unsaved) for name, buffer in self._caches.items()}
        self.segments += (Segment(arrays),)
        self._saved = self.length
        states = {name: self.decoder.read(buffer).copy() for name, buffer in self._states.items()}
        return Snapshot(self.length, self.segments, states, self.hidden)
