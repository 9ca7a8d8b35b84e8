"""What a decoder remembers of one sequence of tokens, and copies of that to resume from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from .architecture import Positions
from .checkpoint import Floats
from .decoder import Decoder

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Segment:
    """The keys and values of a run of tokens. Snapshots along one prompt share their earlier segments."""

    caches: Arrays


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Everything needed to go on from a cut. Nothing writes to it."""

    length: int
    segments: tuple[Segment, ...]
    states: Arrays
    hidden: Floats


class Memory(ABC):
    """One request's buffers. This holds the `state.*` inputs, and a subclass the keys and values."""

    hidden: Floats
    """The output for the last token fed."""

    def __init__(self, decoder: Decoder, snapshot: Snapshot | None) -> None:
        self._decoder = decoder
        self._binding = decoder.session.io_binding()
        self._segments = snapshot.segments if snapshot else ()
        self.length = snapshot.length if snapshot else 0
        held = snapshot.states if snapshot else {}
        self._states = {
            spec.name: self._bind_in_place(
                spec.name, held[spec.name].copy() if spec.name in held else np.zeros(spec.shape, np.float32)
            )
            for spec in decoder.inputs("state.")
        }
        if snapshot:
            self.hidden = snapshot.hidden

    def feed(self, embeddings: Floats, positions: Positions) -> Floats:
        """Append tokens, and return their outputs, (tokens, width)."""
        if len(embeddings) > (most := self._decoder.most_rows):
            cuts = [slice(start, start + most) for start in range(0, len(embeddings), most)]
            return np.concatenate([self.feed(embeddings[cut], positions[cut]) for cut in cuts])
        outputs = np.empty_like(embeddings[None])
        inputs = {"embeddings": embeddings[None], **self._decoder.description.feeds(positions)}
        self._step(len(embeddings), inputs, {"hidden": outputs})
        self.length += len(embeddings)
        self.hidden = outputs[0, -1].copy()
        return np.asarray(outputs[0])

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abstractmethod
    def _step(self, count: int, inputs: Arrays, outputs: Arrays) -> None:
        """`_run` the graph on `count` new tokens, with the inputs and outputs that attention adds."""

    def _run(self, inputs: Arrays, outputs: Arrays) -> None:
        for name, array in inputs.items():
            self._binding.bind_cpu_input(name, array)
        for name, array in outputs.items():
            self._binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(array))
        self._decoder.session.run_with_iobinding(self._binding)

    def _bind_in_place(self, name: str, array: Floats) -> ort.OrtValue:
        buffer = self._decoder.hold(name, array)
        self._binding.bind_ortvalue_input(name, buffer)
        self._binding.bind_ortvalue_output(f"{name}.next", buffer)
        return buffer

    def copy_states(self) -> Arrays:
        return {name: self._decoder.read(buffer).copy() for name, buffer in self._states.items()}


class PlainMemory(Memory):
    """Keys and values in fp32, in `cache.*` buffers that the graph appends to."""

    def __init__(self, decoder: Decoder, capacity: int, snapshot: Snapshot | None) -> None:
        super().__init__(decoder, snapshot)
        self._saved = self.length
        """How many tokens the segments hold."""
        self._caches = {}
        for spec in decoder.inputs("cache."):
            # The system lends pages as they are first written, so spare capacity costs nothing.
            array = np.zeros((*spec.shape[:2], capacity, spec.shape[3]), np.float32)
            if self._segments:
                np.concatenate([s.caches[spec.name] for s in self._segments], 2, array[:, :, : self.length])
            self._caches[spec.name] = self._bind_in_place(spec.name, array)

    def snapshot(self) -> Snapshot:
        new = np.s_[:, :, self._saved : self.length]
        caches = {name: self._decoder.read(buffer)[new].copy() for name, buffer in self._caches.items()}
        self._segments += (Segment(caches),)
        self._saved = self.length
        return Snapshot(self.length, self._segments, self.copy_states(), self.hidden)

    def _step(self, count: int, inputs: Arrays, outputs: Arrays) -> None:
        length = np.array(self.length + count, np.int32)
        self._run(inputs | {"length": length, "last_index": length[None] - 1}, outputs)
