"""The sessions that turn tokens into hidden rows, and hidden rows into logits."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnxruntime as ort

from ..architecture import Positions
from ..checkpoint import Checkpoint, Floats
from ..devices.sessions import Session, blank
from ..graphs import Dense, Llama, Scheme, Weights
from ..graphs.layers.packing import SEQUENCES, Packing
from ..text.sampling import Ids, largest
from .snapshot import Arrays, Opening

SHORTLIST = 128


class Decoder:
    """It holds nothing of any sequence: a `DecoderState` does."""

    opening: Opening | None = None
    """Only a decoder that rounds needs one."""

    def __init__(self, description: Llama, checkpoint: Checkpoint, session: Session) -> None:
        self.description = description
        self.session = session
        self._checkpoint = checkpoint
        self._inputs = {spec.name: spec for spec in session.get_inputs()}
        self.has_kv_blocks = bool(self.inputs("blocks."))
        declared = all(spec.shape[0] == SEQUENCES for spec in self.inputs("state."))
        self.takes_batches = self.has_kv_blocks and declared
        """Whether a pass may hold several sequences."""
        kinds = "state", "cache", "recent", "blocks"
        self.bytes = {kind: sum(x.nbytes for x in self.zeros(f"{kind}.").values()) for kind in kinds}

    def inputs(self, prefix: str) -> list[ort.NodeArg]:
        return [spec for name, spec in self._inputs.items() if name.startswith(prefix)]

    def zeros(self, prefix: str) -> Arrays:
        """Blank inputs, for one sequence, block or token."""
        return {spec.name: blank(spec) for spec in self.inputs(prefix)}

    def embed(self, ids: Iterable[int]) -> Floats:
        d = self.description
        return self._checkpoint.rows(d.embeddings, (d.vocabulary, d.width), ids)

    def run(
        self, binding: ort.IOBinding, packing: Packing, embeddings: Floats, positions: Positions, more: Arrays
    ) -> Floats:
        """One pass, over the state in `binding`. Returns (tokens, width)."""
        feeds = {"embeddings": embeddings[None], **self.description.feeds(positions), **more}
        windows = self._inputs.get("packing.windows")
        feeds |= packing.feeds(windows.shape[-1] if windows else 1)
        for name in feeds.keys() & self._inputs.keys():
            binding.bind_cpu_input(name, feeds[name])
        hidden = np.empty_like(embeddings)
        binding.bind_ortvalue_output("hidden", ort.OrtValue.ortvalue_from_numpy(hidden[None]))
        self.session.run_with_iobinding(binding)
        return hidden

    def hold(self, name: str, array: Floats) -> ort.OrtValue:
        """The array as a buffer, in the memory from which the session reads the input `name`."""
        return ort.OrtValue.ortvalue_from_numpy(array)

    def read(self, buffer: ort.OrtValue) -> Floats:
        """What a buffer holds; on the CPU, not a copy."""
        return np.asarray(buffer.numpy())

    def hold_cache(self, name: str, parts: Sequence[Floats], capacity: int) -> ort.OrtValue:
        """Return a buffer for `capacity` tokens that starts with `parts`, each (1, groups, tokens, depth)."""
        _, groups, _, depth = parts[0].shape
        # The system lends pages as they are first written, so spare capacity costs nothing.
        array = np.zeros((1, groups, capacity, depth), parts[0].dtype)
        np.concatenate(parts, 2, array[:, :, : sum(part.shape[2] for part in parts)])
        return self.hold(name, array)

    def read_cache(self, buffer: ort.OrtValue, start: int, stop: int) -> Floats:
        """Return a copy of those tokens."""
        return self.read(buffer)[:, :, start:stop].copy()


def bind_in_place(binding: ort.IOBinding, name: str, buffer: ort.OrtValue) -> ort.OrtValue:
    """Have a pass read the input `name` from the buffer, and write its next value over it."""
    binding.bind_ortvalue_input(name, buffer)
    binding.bind_ortvalue_output(f"{name}.next", buffer)
    return buffer


def build_head(description: Llama, s: Scheme, weights: Weights) -> None:
    layer = Dense(weights.tensor(description.head, description.vocabulary, description.width))
    s.graph.output("logits", s.head(s.graph.input("hidden", (1, "tokens", description.width)), layer))


class Head:
    """The head is a third of the bytes that a token reads. So a coarse copy of it finds the likely tokens,
    and the checkpoint's own rows score those exactly.
    """

    def __init__(self, description: Llama, checkpoint: Checkpoint, session: Session) -> None:
        self._description = description
        self._checkpoint = checkpoint
        self._session = session

    def estimate(self, hidden: Floats) -> Floats:
        """Coarse logits (tokens, vocabulary), for hidden rows (tokens, width)."""
        # The 4-bit kernel takes rows in pairs, and rounds an odd one differently. Its partner is free.
        paired = np.concatenate([hidden, hidden[: len(hidden) % 2]])
        return np.asarray(self._session.run(None, {"hidden": paired[None]})[0][0, : len(hidden)])

    def refine(self, logits: Floats, hidden: Floats, also: Ids | None = None) -> Floats:
        """Make one row's estimate exact, in place, for the likeliest tokens and for `also`."""
        d = self._description
        ids = largest(logits, SHORTLIST)
        if also is not None:
            ids = np.union1d(ids, also)
        rows = self._checkpoint.rows(d.head, (d.vocabulary, d.width), ids.tolist())
        logits[ids] = np.einsum("ij,j->i", rows, hidden)  # Unlike `@`, this wakes no BLAS threads.
        return logits
