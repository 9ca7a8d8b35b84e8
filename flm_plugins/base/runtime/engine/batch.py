"""Decoder states with quantised KV blocks, which can share a pass.

A pass needs its sequences' state in contiguous arrays, which it updates in place. A `Batch` owns those
arrays. A state is copied in when it is first fed there, and copied out if a pass there goes on without it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import onnxruntime as ort

from ..architecture import Positions
from ..checkpoint import Floats
from ..graphs.layers.packing import Packing
from ..graphs.quantisation.attention import BLOCK, WINDOW_STEP, attention_feeds, key_rotation, quantise_block
from ..graphs.quantisation.rounding import rotate
from .decoder import Decoder, bind_in_place
from .prompt import LONGEST_CHUNK
from .snapshot import Arrays, Segment, Snapshot
from .state import DecoderState, PlainState

SINKS = 16
"""The first tokens stay fp32. They draw so much attention that their block would round to nothing."""
_KEPT_BYTES = 320 << 20
"""An empty table gives its memory back if it has written more than this."""
_RECENT = "recent"
"""In a snapshot's states: every layer's recent keys and values, (inputs, groups, tokens, depth)."""


class QuantisedState(DecoderState):
    """A segment is a KV block. The other tokens are `held` in fp32, in the recent window."""

    def __init__(self, batch: Batch, snapshot: Snapshot | None = None) -> None:
        super().__init__(batch.decoder, snapshot)
        self.batch = batch
        self.parked = snapshot.states if snapshot else {}
        """Its arrays, while it is not a member of its batch. Nothing writes to them."""
        self._mark: Arrays = {}
        self._marked_length = 0

    @property
    def held(self) -> int:
        return self.length - BLOCK * len(self.segments)

    @property
    def tokens_until_block(self) -> int:
        """A pass of more would read in fp32 some keys that tokens fed one by one read quantised."""
        return BLOCK - (self.held - SINKS) % BLOCK

    def feed(self, embeddings: Floats, positions: Positions) -> Floats:
        return self.batch.feed([self], [len(embeddings)], embeddings, positions)

    def move_to(self, batch: Batch) -> None:
        batch.add(self, self.batch.arrays_of(self))
        self.close()
        self.batch = batch

    def mark(self) -> None:
        """Call before feeding tokens that may have to be taken back."""
        self._marked_length, current = self.length, self.batch.arrays_of(self)
        self._mark = self._mark or self.decoder.zeros("state.")
        for name, array in self._mark.items():
            array[...] = current[name]

    def rewind(self, length: int) -> None:
        """Forget all but the first `length` tokens. Recurrent layers can only go back to the mark."""
        self.batch.states.put(self.batch.members.index(self), self._mark)
        self.length = self._marked_length if self._mark else length

    def snapshot(self) -> Snapshot:
        arrays = {name: array.copy() for name, array in self.batch.arrays_of(self).items()}
        return Snapshot(self.length, self.segments, arrays, self.hidden)

    def close(self) -> None:
        self.parked = {}
        if self in self.batch.members:
            self.batch.remove(self)


class Batch:
    """The arrays that a pass updates. They are reused, since fresh memory is slower to touch than a pass."""

    def __init__(self, decoder: Decoder) -> None:
        d = decoder.description
        self.decoder = decoder
        self.members: list[QuantisedState] = []
        self.states = _Table(decoder.zeros("state."))
        self._recent_names = [spec.name for spec in decoder.inputs("recent.")]
        self._recent = np.zeros((len(self._recent_names), 0, d.kv_heads, 0, d.head_width), np.float32)
        self._blocks = _Table(decoder.zeros("blocks."))
        self._places: dict[QuantisedState, list[int]] = {}
        """Where each member's blocks are in the table, oldest first."""
        self._binding: ort.IOBinding | None = None
        """None once an array has moved."""

    def feed(
        self,
        states: Sequence[QuantisedState],
        counts: Sequence[int],
        embeddings: Floats,
        positions: Positions,
    ) -> Floats:
        """One pass. The rows, and their outputs, are each state's `count` in turn."""
        for other in set(self.members) - set(states):
            other.parked = other.snapshot().states
            self.remove(other)
        for state in states:
            if state not in self.members:
                self.add(state, state.parked)
                state.parked = {}
            self._quantise_old_tokens(state)
        rows = dict(zip(states, np.split(np.arange(len(embeddings)), np.cumsum(counts)[:-1]), strict=True))
        order = np.concatenate([rows[member] for member in self.members])
        outputs = np.empty_like(embeddings)
        packing = Packing([len(rows[member]) for member in self.members])
        outputs[order] = self._run(packing, embeddings[order], positions[order])
        for state, own in rows.items():
            state.advance(outputs[own])
        return outputs

    def add(self, state: QuantisedState, arrays: Arrays) -> None:
        """Arrays that are left out start as zeros. If memory runs out, the batch is as it was."""
        self.states.reserve(1)
        self._blocks.reserve(len(state.segments))
        window = _window(max(member.held for member in (state, *self.members)))
        self._resize(len(self.members) + 1, window)
        self._recent[:, -1, :, : state.held] = arrays.get(_RECENT, 0)
        self.states.append(arrays)
        self._places[state] = [self._blocks.append(block.arrays) for block in state.segments]
        self.members.append(state)

    def remove(self, state: QuantisedState) -> None:
        """The last member, and the last blocks, fill the gaps."""
        slot = self.members.index(state)
        self.members[slot] = self.members[-1]
        self.members.pop()
        self.states.remove(slot)
        if slot < len(self.members):
            self._recent[:, slot] = self._recent[:, -1]
        self._recent, self._binding = self._recent[:, :-1], None
        gaps = sorted(self._places.pop(state))
        owners = {place: (own, index) for own in self._places.values() for index, place in enumerate(own)}
        for gap in reversed(gaps):
            self._blocks.remove(gap)
            if gap < self._blocks.count:
                own, index = owners[gap] = owners[self._blocks.count]
                own[index] = gap

    def arrays_of(self, state: QuantisedState) -> Arrays:
        """Views, which the batch's next change may overwrite."""
        if state not in self.members:
            return state.parked
        self._quantise_old_tokens(state)
        slot = self.members.index(state)
        return self.states.get(slot) | {_RECENT: self._recent[:, slot, :, : state.held]}

    def _run(self, packing: Packing, embeddings: Floats, positions: Positions) -> Floats:
        d, held = self.decoder.description, [member.held for member in self.members]
        window = _window(int((held + packing.counts).max()))
        if window != self._recent.shape[3]:
            self._resize(len(self.members), window)
        self._binding = self._binding or self._bind()
        places = [self._places[member] for member in self.members]
        feeds = attention_feeds(packing, held, places, window, d.heads, d.kv_heads)
        return self.decoder.run(self._binding, packing, embeddings, positions, feeds)

    def _quantise_old_tokens(self, state: QuantisedState) -> None:
        """Not right after a pass, since its last tokens may yet be taken back."""
        while (held := state.held) >= SINKS + BLOCK:
            recent = self._recent[:, self.members.index(state)]
            oldest = dict(zip(self._recent_names, recent[:, :, SINKS : SINKS + BLOCK], strict=True))
            block: Arrays = {}
            for layer in {name.split(".")[1] for name in oldest}:
                parts = quantise_block(oldest[f"recent.{layer}.keys"], oldest[f"recent.{layer}.values"])
                block |= {f"blocks.{layer}.{part}": array[None].copy() for part, array in parts.items()}
            self._blocks.reserve(1)
            recent[:, :, SINKS : held - BLOCK] = recent[:, :, SINKS + BLOCK : held]
            state.segments += (Segment(block),)
            self._places[state].append(self._blocks.append(block))
            self._binding = None

    def _resize(self, sequences: int, window: int) -> None:
        inputs, old_sequences, groups, old_window, depth = self._recent.shape
        resized = np.zeros((inputs, sequences, groups, window, depth), np.float32)
        kept = min(window, old_window)
        resized[:, :old_sequences, :, :kept] = self._recent[:, :, :, :kept]
        self._recent, self._binding = resized, None

    def _bind(self) -> ort.IOBinding:
        binding = self.decoder.session.io_binding()
        recent = dict(zip(self._recent_names, self._recent, strict=True))
        for name, array in (self.states.first(len(self.members)) | recent).items():
            bind_in_place(binding, name, self.decoder.hold(name, array))
        # Older runtimes cannot multiply by no blocks, so until there is one they get one that nobody reads.
        for name, array in self._blocks.first(self._blocks.count or 1).items():
            binding.bind_cpu_input(name, array)
        return binding


class _Table:
    """Arrays that have an entry each for a sequence or a block. Spare ones cost no memory until written."""

    def __init__(self, blank: Arrays) -> None:
        self.count = self._written = 0
        self._capacity = 1
        self._arrays = {name: array[None] for name, array in blank.items()}
        self._entry_bytes = sum(array.nbytes for array in blank.values())

    def first(self, count: int) -> Arrays:
        """As the graph takes them: end to end along their first axis."""
        return {name: x[:count].reshape(-1, *x.shape[2:]) for name, x in self._arrays.items()}

    def get(self, index: int) -> Arrays:
        return {name: array[index] for name, array in self._arrays.items()}

    def put(self, index: int, entry: Arrays) -> None:
        for name, array in self._arrays.items():
            array[index] = entry.get(name, 0)

    def reserve(self, more: int) -> None:
        if self.count + more > self._capacity:
            self._reallocate(max(16, 2 * (self.count + more)))

    def append(self, entry: Arrays) -> int:
        self.put(self.count, entry)
        self.count += 1
        self._written = max(self._written, self.count)
        return self.count - 1

    def remove(self, index: int) -> None:
        """The last entry takes its place."""
        self.count -= 1
        if index < self.count:
            self.put(index, self.get(self.count))
        if not self.count and self._written * self._entry_bytes > _KEPT_BYTES:
            self._reallocate(1)

    def _reallocate(self, capacity: int) -> None:
        arrays = {name: np.zeros((capacity, *x.shape[1:]), x.dtype) for name, x in self._arrays.items()}
        for name, array in arrays.items():
            array[: self.count] = self._arrays[name][: self.count]
        self._arrays, self._capacity, self._written = arrays, capacity, self.count


def _window(tokens: int) -> int:
    return tokens + -tokens % WINDOW_STEP


def feed_together(
    states: Sequence[DecoderState], counts: Sequence[int], embeddings: Floats, positions: Positions
) -> list[Floats]:
    """Run one pass, and return each state's outputs. Several states must belong to one `Batch`."""
    if len(states) == 1:
        return [states[0].feed(embeddings, positions)]
    members = cast(Sequence[QuantisedState], states)
    return np.split(members[0].batch.feed(members, counts, embeddings, positions), np.cumsum(counts)[:-1])


def fit_one_pass(counts: Sequence[int]) -> bool:
    """Whether chunks of these lengths, padded to the longest, are no more work than one full chunk."""
    return len(counts) * max(counts) <= LONGEST_CHUNK


def open_state(
    decoder: Decoder, capacity: int, snapshot: Snapshot | None = None, batch: Batch | None = None
) -> DecoderState:
    """Room for `capacity` tokens, of the kind that the decoder's graph reads."""
    if decoder.has_kv_blocks:
        return QuantisedState(batch or Batch(decoder), snapshot)
    return PlainState(decoder, capacity, snapshot)


def state_bytes(decoder: Decoder, capacity: int) -> int:
    """The most that a state takes. Blocks are also in its batch, and a `mark` doubles the recurrent state."""
    if not decoder.has_kv_blocks:
        return decoder.bytes["state"] + capacity * decoder.bytes["cache"]
    twice = decoder.bytes["state"] + capacity // BLOCK * decoder.bytes["blocks"]
    return 2 * twice + _window(SINKS + BLOCK) * decoder.bytes["recent"]


def opening_for(decoder: Decoder, token: int) -> Snapshot | None:
    """What a prompt that starts with `token` may resume from, in the form that the decoder's state takes."""
    if not decoder.opening or decoder.opening.token != token:
        return None
    snapshot = decoder.opening.snapshot
    if not decoder.has_kv_blocks:
        return snapshot
    recent = []
    for spec in decoder.inputs("recent."):
        rows = snapshot.segments[0].arrays[spec.name.replace("recent.", "cache.")][0]
        recent.append(rotate(rows, key_rotation(rows.shape[-1])) if spec.name.endswith("keys") else rows)
    return replace(snapshot, segments=(), states=snapshot.states | {_RECENT: np.stack(recent)})
