"""What a decoder remembers of one sequence, and its plain form: fp32 keys and values, on any device."""

from abc import ABC, abstractmethod

import numpy as np

from ..architecture import Positions
from ..checkpoint import Floats
from ..graphs.layers.packing import Packing
from .decoder import Decoder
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
        self._states = {name: decoder.bind_in_place(binding, name, x.copy()) for name, x in states.items()}
        self._caches = {}
        for spec in decoder.inputs("cache."):
            # The system lends pages as they are first written, so spare capacity costs nothing.
            array = np.zeros((*spec.shape[:2], capacity, spec.shape[3]), np.float32)
            if self.segments:
                np.concatenate([s.arrays[spec.name] for s in self.segments], 2, array[:, :, : self.length])
            self._caches[spec.name] = decoder.bind_in_place(binding, spec.name, array)

    def feed(self, embeddings: Floats, positions: Positions) -> Floats:
        length = np.array(self.length + len(embeddings), np.int32)
        lengths: Arrays = {"length": length, "last_index": length[None] - 1}
        outputs = self.decoder.run(self._binding, Packing([len(embeddings)]), embeddings, positions, lengths)
        self.advance(outputs)
        return outputs

    def snapshot(self) -> Snapshot:
        read, new = self.decoder.read, np.s_[:, :, self._saved : self.length]
        self.segments += (Segment({name: read(buffer)[new].copy() for name, buffer in self._caches.items()}),)
        self._saved = self.length
        states = {name: read(buffer).copy() for name, buffer in self._states.items()}
        return Snapshot(self.length, self.segments, states, self.hidden)
