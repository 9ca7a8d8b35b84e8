"""Running the decoder: its weights, and what it remembers of one sequence of tokens."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnxruntime as ort

from .architecture import Positions
from .checkpoint import Checkpoint, Floats
from .graphs import Llama
from .sessions import Session

Arrays = dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Segment:
    """The keys and values of a run of tokens. Snapshots along one prompt share their earlier segments."""

    start: int
    stop: int
    caches: Arrays


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Everything needed to go on from a cut. Nothing writes to it."""

    segments: tuple[Segment, ...]
    states: Arrays
    hidden: Floats

    @property
    def length(self) -> int:
        return self.segments[-1].stop


class Decoder:
    most_rows = sys.maxsize
    """That one run of the session may be given."""

    def __init__(self, description: Llama, checkpoint: Checkpoint, session: Session) -> None:
        self.description = description
        self.session = session
        self._checkpoint = checkpoint

    def embed(self, ids: Iterable[int]) -> Floats:
        d = self.description
        return self._checkpoint.rows(d.embeddings, (d.vocabulary, d.width), ids)

    def hold(self, name: str, array: Floats) -> ort.OrtValue:
        """The array as a buffer, in the memory from which the session reads the input `name`."""
        return ort.OrtValue.ortvalue_from_numpy(array)

    def read(self, buffer: ort.OrtValue) -> Floats:
        """What a buffer holds; on the CPU, not a copy."""
        return np.asarray(buffer.numpy())


class Memory:
    """One request's buffers, which the graph updates in place."""

    hidden: Floats
    """The output for the last token fed."""

    def __init__(self, decoder: Decoder, capacity: int, snapshot: Snapshot | None = None) -> None:
        self._decoder = decoder
        self._binding = decoder.session.io_binding()
        self._segments = snapshot.segments if snapshot else ()
        self.length = snapshot.length if snapshot else 0
        self._buffers: dict[str, ort.OrtValue] = {}
        for spec in decoder.session.get_inputs():
            if spec.name.startswith(("cache.", "state.")):
                # The system lends pages as they are first written, so spare capacity costs nothing.
                array = np.zeros(
                    [capacity if size == "capacity" else size for size in spec.shape], np.float32
                )
                if snapshot:
                    _restore(spec.name, array, snapshot)
                buffer = self._buffers[spec.name] = decoder.hold(spec.name, array)
                self._binding.bind_ortvalue_input(spec.name, buffer)
                self._binding.bind_ortvalue_output(f"{spec.name}.next", buffer)
        if snapshot:
            self.hidden = snapshot.hidden

    def feed(self, embeddings: Floats, positions: Positions) -> Floats:
        """Append tokens, and return their outputs, (tokens, width)."""
        if len(embeddings) > (most := self._decoder.most_rows):
            cuts = [slice(start, start + most) for start in range(0, len(embeddings), most)]
            return np.concatenate([self.feed(embeddings[cut], positions[cut]) for cut in cuts])
        angles = self._decoder.description.angles(positions)
        length = self.length + len(embeddings)
        outputs = np.empty_like(embeddings[None])
        inputs = {
            "embeddings": embeddings[None],
            "cos": np.cos(angles),
            "sin": np.sin(angles),
            "last_index": np.array([length - 1], np.int32),
            "length": np.array(length, np.int32),
        }
        for name, array in inputs.items():
            self._binding.bind_cpu_input(name, array)
        self._binding.bind_ortvalue_output("hidden", ort.OrtValue.ortvalue_from_numpy(outputs))
        self._decoder.session.run_with_iobinding(self._binding)
        self.length, self.hidden = length, outputs[0, -1].copy()
        return np.asarray(outputs[0])

    def snapshot(self) -> Snapshot:
        arrays = {name: self._decoder.read(buffer) for name, buffer in self._buffers.items()}
        start = self._segments[-1].stop if self._segments else 0
        caches = {n: a[:, :, start : self.length].copy() for n, a in arrays.items() if n.startswith("cache.")}
        self._segments += (Segment(start, self.length, caches),)
        states = {name: array.copy() for name, array in arrays.items() if name.startswith("state.")}
        return Snapshot(self._segments, states, self.hidden)

    def snapshot_bytes(self) -> int:
        """What a snapshot would hold, with the segments that it shares."""
        total = 0
        for name, buffer in self._buffers.items():
            size = buffer.tensor_size_in_bytes()
            total += size // buffer.shape()[2] * self.length if name.startswith("cache.") else size
        return total


def _restore(name: str, array: Floats, snapshot: Snapshot) -> None:
    if name in snapshot.states:
        array[...] = snapshot.states[name]
    else:
        for segment in snapshot.segments:
            array[:, :, segment.start : segment.stop] = segment.caches[name]
