import numpy as np
import pytest

from flm_plugins.base.runtime.architecture import text_positions
from flm_plugins.base.runtime.checkpoint import Checkpoint
from flm_plugins.base.runtime.devices.sessions import open_session
from flm_plugins.base.runtime.engine.batch import open_state, opening_for
from flm_plugins.base.runtime.engine.decoder import Decoder
from flm_plugins.base.runtime.engine.snapshot import Opening
from flm_plugins.base.runtime.graphs import Graph, Scheme, Weights
from flm_plugins.base.runtime.graphs.quantisation.attention import quantised_attention
from flm_plugins.base.runtime.tuning.precision import _opening
from flm_plugins.minicpm_v47.architecture import describe
from tools.random_checkpoint import write_small

CHUNKS = [3, 200, 68, 1, 1, 600, 73, 1]
"""The first block is quantised by the fourth, and several at once by the sixth."""
IDS = np.random.default_rng(0).integers(0, 200, sum(CHUNKS)).tolist()


class OnlyKeys(Scheme):
    def causal_attention(self, *arguments):
        return quantised_attention(self.graph, *arguments)


@pytest.fixture(scope="module")
def decoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    checkpoint = Checkpoint(write_small(folder))
    description = describe(checkpoint).decoder

    def build(scheme):
        path = folder / f"{scheme.__name__}.onnx"
        graph = Graph(path)
        description.build(scheme(graph, description.width), Weights(checkpoint, lambda size: None))
        graph.save()
        return Decoder(description, checkpoint, open_session(path, 2))

    return build(Scheme), build(OnlyKeys)


def feed(decoder, *, resuming=False):
    state, outputs = open_state(decoder, len(IDS)), []
    for count in CHUNKS:
        start = state.length
        outputs.append(state.feed(decoder.embed(IDS[start : start + count]), text_positions(count, start)))
        if resuming:
            state = open_state(decoder, len(IDS), state.snapshot())
    return np.concatenate(outputs)


def test_it_is_exact_until_a_block_is_quantised_and_close_after(decoders):
    plain, quantised = map(feed, decoders)
    errors = np.linalg.norm(quantised - plain, axis=1) / np.linalg.norm(plain, axis=1)
    assert errors[:272].max() < 1e-4
    assert 1e-4 < errors[272:].max() < 0.03


def test_resuming_from_any_snapshot_changes_no_bit(decoders):
    for decoder in decoders:
        np.testing.assert_array_equal(feed(decoder, resuming=True), feed(decoder))


def test_an_opening_stands_for_its_token_and_no_other(decoders, monkeypatch):
    opening = Opening.from_arrays(_opening(decoders[0], IDS[0]).arrays())
    for decoder in decoders:
        monkeypatch.setattr(decoder, "opening", opening)
        assert opening_for(decoder, IDS[0] + 1) is None
        rows, positions = decoder.embed(IDS[:9]), text_positions(9)
        resumed = open_state(decoder, 9, opening_for(decoder, IDS[0])).feed(rows[1:], positions[1:])
        np.testing.assert_allclose(resumed, open_state(decoder, 9).feed(rows, positions)[1:], atol=1e-4)
