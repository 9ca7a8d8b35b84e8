"""Whether this machine's kernels give a token the same bits, whatever else is in its pass."""

import numpy as np

from ..architecture import text_positions
from ..engine.batch import SINKS, Batch, QuantisedState
from ..graphs.quantisation.attention import BLOCK
from ..graphs.quantisation.recipe import KEYS
from ..storage.conversions import Conversions
from .choice import Recipes

_PROMPTS = (3, 30, SINKS + BLOCK + 1)
"""Lengths that need different padding. The last has a block."""
_PASSES = ((1, 1, 1), (5, 1, 2), (8, 7, 8), (21, 1, 12))
"""The rows of each sequence. The last pass is like one of questions."""


def is_batch_invariant(conversions: Conversions, recipes: Recipes) -> bool:
    """Feed some tokens together, and again one at a time, and compare every bit."""
    if (
        recipes["decoder"][KEYS] != "int8"
        or not (decoder := conversions.decoder(recipes["decoder"])).takes_batches
    ):
        return False
    conversions.report("Comparing batches with single tokens", 0, 0)
    head, random = conversions.head(recipes["head"]), np.random.default_rng(0)

    def tokens(state: QuantisedState, count: int) -> tuple[np.ndarray, np.ndarray]:
        ids = random.integers(decoder.description.vocabulary, size=count).tolist()
        return decoder.embed(ids), text_positions(count, state.length)

    alone, batch = [QuantisedState(Batch(decoder)) for _ in _PROMPTS], Batch(decoder)
    for state, length in zip(alone, _PROMPTS, strict=True):
        state.feed(*tokens(state, length))
    together, same = [QuantisedState(batch, state.snapshot()) for state in alone], True
    for counts in _PASSES:
        rows, positions = map(np.concatenate, zip(*map(tokens, alone, counts), strict=True))
        batched = batch.feed(together, counts, rows, positions)
        logits = head.estimate(batched)
        for index, owner in enumerate(np.repeat(range(len(alone)), counts)):
            single = alone[owner].feed(rows[index, None], positions[index, None])
            same &= np.array_equal(single[0], batched[index])
            same &= np.array_equal(head.estimate(single)[0], logits[index])
    for state in (*alone, *together):
        state.close()
    return same
