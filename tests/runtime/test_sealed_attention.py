import numpy as np
import pytest

from flm_plugins.base.runtime.architecture import in_line
from flm_plugins.base.runtime.checkpoint import Checkpoint
from flm_plugins.base.runtime.decoder import Decoder
from flm_plugins.base.runtime.graphs import Graph, Scheme, Weights
from flm_plugins.base.runtime.graphs.sealed_attention import sealed_attention
from flm_plugins.base.runtime.opening import Opening
from flm_plugins.base.runtime.sealed_memory import open_memory, opening_for
from flm_plugins.base.runtime.sessions import open_session
from flm_plugins.minicpm_v47.architecture import describe
from tools.random_checkpoint import write_small

CHUNKS = [3, 200, 68, 1, 1, 600, 73, 1]
"""The first block is sealed by the fourth, and several at once by the sixth."""
IDS = np.random.default_rng(0).integers(0, 200, sum(CHUNKS)).tolist()


class OnlySealed(Scheme):
    def causal_attention(self, *arguments):
        return sealed_attention(self.graph, *arguments)


@pytest.fixture(scope="module")
def decoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sealed")
    checkpoint = Checkpoint(write_small(folder))
    description = describe(checkpoint).decoder

    def build(scheme):
        path = folder / f"{scheme.__name__}.onnx"
        graph = Graph(path)
        description.build(scheme(graph, description.width), Weights(checkpoint, lambda size: None))
        graph.save()
        return Decoder(description, checkpoint, open_session(path, 2))

    return build(Scheme), build(OnlySealed)


def feed(decoder, *, resuming=False):
    memory, outputs = open_memory(decoder, len(IDS)), []
    for count in CHUNKS:
        start = memory.length
        outputs.append(memory.feed(decoder.embed(IDS[start : start + count]), in_line(count, start)))
        if resuming:
            memory = open_memory(decoder, len(IDS), memory.snapshot())
    return np.concatenate(outputs)


def test_it_is_exact_until_a_block_is_sealed_and_close_after(decoders):
    plain, sealed = map(feed, decoders)
    errors = np.linalg.norm(sealed - plain, axis=1) / np.linalg.norm(plain, axis=1)
    assert errors[:272].max() < 1e-4
    assert 1e-4 < errors[272:].max() < 0.03


def test_resuming_from_any_snapshot_changes_no_bit(decoders):
    for decoder in decoders:
        np.testing.assert_array_equal(feed(decoder, resuming=True), feed(decoder))


def test_an_opening_stands_for_its_token_and_no_other(decoders, monkeypatch):
    opening = Opening.from_arrays(Opening.compute(decoders[0], IDS[0]).arrays())
    for decoder in decoders:
        monkeypatch.setattr(decoder, "opening", opening)
        assert opening_for(decoder, IDS[0] + 1) is None
        rows, positions = decoder.embed(IDS[:9]), in_line(9)
        resumed = open_memory(decoder, 9, opening_for(decoder, IDS[0])).feed(rows[1:], positions[1:])
        np.testing.assert_allclose(resumed, open_memory(decoder, 9).feed(rows, positions)[1:], atol=1e-4)
