"""The memory of a decoder whose attention is that of `graphs/sealed_attention.py`."""

import math
from dataclasses import replace

import numpy as np

from .decoder import Decoder
from .graphs.rotations import rotate
from .graphs.sealed_attention import BLOCK, key_rotation, seal
from .memory import Arrays, Memory, PlainMemory, Segment, Snapshot

SINKS = 16
"""The first tokens are never sealed. They draw so much attention that their block would round to nothing."""


class SealedMemory(Memory):
    """Steps write the `recent.*` arrays anew, into two buffers by turns. A segment is a sealed block."""

    def __init__(self, decoder: Decoder, capacity: int, snapshot: Snapshot | None) -> None:
        super().__init__(decoder, snapshot)
        self._recent: Arrays = {}
        for spec in decoder.inputs("recent."):
            empty = np.empty((*spec.shape[:2], 0, spec.shape[3]), np.float32)
            self._recent[spec.name] = snapshot.states[spec.name] if snapshot else empty
        self._buffers = [np.empty(0, np.float32)] * 2
        self._sealed: Arrays = {}
        for spec in decoder.inputs("sealed."):
            dtype = np.int8 if spec.type == "tensor(int8)" else np.float32
            self._sealed[spec.name] = np.zeros((capacity // BLOCK + 1, *spec.shape[1:]), dtype)
        self._bind_blocks(0)

    def snapshot(self) -> Snapshot:
        recent = {name: array.copy() for name, array in self._recent.items()}
        return Snapshot(self.length, self._segments, self.copy_states() | recent, self.hidden)

    def _step(self, count: int, inputs: Arrays, outputs: Arrays) -> None:
        d = self._decoder.description
        held = self.length - BLOCK * len(self._segments)
        mask = np.triu(np.full((count, held + count), -np.inf, np.float32), held + 1)
        grown = self._next_recent(held + count)
        self._run(
            inputs | self._recent | {"mask": np.tile(mask, (d.heads // d.kv_heads, 1))},
            outputs | {f"{name}.next": array for name, array in grown.items()},
        )
        self._recent = grown
        for _ in range((held + count - SINKS) // BLOCK):
            self._seal_oldest()

    def _next_recent(self, tokens: int) -> Arrays:
        """New arrays would cost each step a page fault for every 4 KiB of them."""
        d = self._decoder.description
        shape = len(self._recent), d.kv_heads, 1, tokens, d.head_width
        self._buffers.reverse()
        if len(self._buffers[0]) < (size := math.prod(shape)):
            self._buffers[0] = np.empty(2 * size, np.float32)
        return dict(zip(self._recent, self._buffers[0][:size].reshape(shape), strict=True))

    def _seal_oldest(self) -> None:
        oldest = np.s_[SINKS : SINKS + BLOCK]
        block: Arrays = {}
        for layer in {name.split(".")[1] for name in self._recent}:
            keys, values = (
                self._recent[f"recent.{layer}.{part}"][:, 0, oldest] for part in ("keys", "values")
            )
            block |= {f"sealed.{layer}.{part}": array.copy() for part, array in seal(keys, values).items()}
        self._recent = {name: np.delete(array, oldest, axis=2) for name, array in self._recent.items()}
        self._segments += (Segment(block),)
        self._bind_blocks(len(self._segments) - 1)

    def _bind_blocks(self, first_new: int) -> None:
        count = len(self._segments)
        for name, array in self._sealed.items():
            for index in range(first_new, count):
                array[index] = self._segments[index].caches[name]
            self._binding.bind_cpu_input(name, array[: count or 1])
        # Older runtimes cannot multiply by no blocks, so until there is one they get a hidden one.
        self._binding.bind_cpu_input("block_mask", np.array([0 if count else -np.inf], np.float32))


def open_memory(decoder: Decoder, capacity: int, snapshot: Snapshot | None = None) -> Memory:
    """Room for `capacity` tokens, of the kind that the decoder's graph reads."""
    return (SealedMemory if decoder.inputs("sealed.") else PlainMemory)(decoder, capacity, snapshot)


def opening_for(decoder: Decoder, token: int) -> Snapshot | None:
    """What a prompt that starts with `token` may resume from, in the form that the decoder's memory takes."""
    if not decoder.opening or decoder.opening.token != token:
        return None
    snapshot = decoder.opening.snapshot
    if not decoder.inputs("sealed."):
        return snapshot
    recent = {}
    for name, array in snapshot.segments[0].caches.items():
        rows = rotate(array, key_rotation(array.shape[-1])) if name.endswith("keys") else array
        recent[name.replace("cache.", "recent.")] = rows.swapaxes(0, 1).copy()
    return replace(snapshot, segments=(), states=snapshot.states | recent)
