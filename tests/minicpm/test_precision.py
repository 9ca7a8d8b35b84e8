"""`auto` measures: the toy keeps the fastest scheme, and gives up only what has been spoilt."""

import shutil

import ml_dtypes  # noqa: F401  (It teaches numpy bfloat16.)
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from flm_plugins.base import Picture, Request, Sampling
from flm_plugins.base.runtime.engine import batch
from flm_plugins.base.runtime.graphs.quantisation import quantised, quantised_tower
from flm_plugins.base.runtime.graphs.quantisation.recipe import Recipe
from tests.minicpm.colours import frames
from tests.oracle.cases import user
from tests.oracle.compare import load_model, open_model, tokens_of
from tools.layout import TOY
from tools.outliers import FACTOR, plant

ANSWERS = ["red blue", "green", "yellow purple white"]
FASTEST = {"tower": "int8", "decoder": "int8", "head": "int8", "keys": "int8"}
TOWER, DECODER = "model.vision_tower.encoder.layers", "model.language_model.layers"


def answers(model):
    requests = [
        Request((user(*map(Picture, frames(names)), "Describe the video."),), 12, Sampling(temperature=0))
        for names in ANSWERS
    ]
    return ["".join(token.text for token in tokens_of(model.generate(request))) for request in requests]


def given_up(model):
    """What the verdict has in place of the fastest, once it is seen to be within the bound."""
    verdict = model.status()["precision"]
    assert verdict["mean_kl"] <= verdict["bound"] == 0.01
    schemes = {key: value for key, value in verdict.items() if key.partition("_in_")[0] in FASTEST}
    return dict(schemes.items() - FASTEST.items())


def test_sound_weights_keep_the_fastest_scheme(store):
    assert given_up(load_model(TOY, store, "auto")) == {}


def test_a_channel_that_is_only_scaled_up_costs_nothing(tmp_path):
    folder = shutil.copytree(TOY, tmp_path / "scaled")
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if name.startswith((TOWER, DECODER)):
            if "up_proj." in name or (name.startswith(TOWER) and ("v_proj." in name or "q_proj." in name)):
                tensor[:1] *= 2.0**20
            elif name.startswith(TOWER) and "k_proj." in name:
                tensor[:1] /= 2.0**20
            elif name.endswith(("self_attn.out_proj.weight", "down_proj.weight")):
                tensor[:, :1] /= 2.0**20
    save_file(tensors, folder / "model.safetensors")
    model = load_model(folder, tmp_path, "auto")
    assert given_up(model) == {} and answers(model) == ANSWERS


@pytest.mark.parametrize("layer", ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2", "layer_norm1"])
@pytest.mark.parametrize("axis", [0, -1])
def test_a_dead_channel_in_the_tower_costs_no_precision(small, tmp_path, layer, axis):
    folder = shutil.copytree(small, tmp_path / "dead")
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if name.startswith(TOWER) and name.endswith(f"{layer}.weight"):
            tensor.swapaxes(0, axis)[0] = 0
    save_file(tensors, folder / "model.safetensors")
    instance = open_model(folder, tmp_path, "int8").instance()
    parts = instance.prepare().conversions
    view = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    (exact,), (rounded,) = (parts.tower(Recipe(scheme)).encode([view]) for scheme in ("fp32", "int8"))
    assert np.linalg.norm(rounded - exact) < 0.06 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("mlps", "expected"),
    [
        ([f"{TOWER}.1.mlp"], {"tower_in_fp32": f"{TOWER}.1.mlp.fc2"}),
        ([f"{DECODER}.0.mlp"], {"decoder_in_fp32": f"{DECODER}.0.mlp.down_proj"}),
        (
            [f"{TOWER}.0.mlp", f"{DECODER}.1.mlp"],
            {"tower_in_fp32": f"{TOWER}.0.mlp.fc2", "decoder_in_fp32": f"{DECODER}.1.mlp.down_proj"},
        ),
    ],
)
def test_outliers_step_only_their_layers_down_and_the_answers_stay_right(tmp_path, mlps, expected):
    folder = plant(TOY, tmp_path / "planted", mlps, 4 * FACTOR)
    assert not open_model(folder, tmp_path, "int8").check(lambda *_: None).passed

    model = load_model(folder, tmp_path, "auto")
    assert given_up(model) == expected and model.status()["precision"]["rejected"].startswith("int8 (")
    assert answers(model) == ANSWERS


def spoil_the_keys(patch):
    quantise = batch.quantise_block
    patch.setattr(batch, "quantise_block", lambda keys, values: quantise(keys, -9 * values))


def spoil_the_head(patch):
    product = quantised.blockwise_product

    def spoilt(g, x, layer, *, bits, block):
        return product(g, x, layer.map_inputs(np.negative) if bits == 4 else layer, bits=bits, block=block)

    patch.setattr(quantised, "blockwise_product", spoilt)


def spoil_the_towers_attention(patch):
    rounded = quantised_tower.round_probabilities

    def spoilt(g, *given):
        codes, scales = rounded(g, *given)
        return codes, g.op("Mul", scales, np.float32(-300))

    patch.setattr(quantised_tower, "round_probabilities", spoilt)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (spoil_the_keys, {"keys": "fp32"}),
        (spoil_the_head, {"head": "int8-block"}),
        (spoil_the_towers_attention, {"tower_in_fp32": f"{TOWER}.0.self_attn, {TOWER}.1.self_attn"}),
    ],
)
def test_the_keys_the_head_and_attention_are_judged_apart(tmp_path, monkeypatch, spoil, expected):
    spoil(monkeypatch)
    model = load_model(TOY, tmp_path, "auto")
    assert given_up(model) == expected and answers(model) == ANSWERS


def test_prompt_tokens_read_quantised_keys_in_the_measurement(tmp_path, monkeypatch):
    feed, chunks = batch.QuantisedState.feed, []

    def watched(state, rows, positions):
        if state.snapshot().segments:
            chunks.append(len(rows))
        return feed(state, rows, positions)

    monkeypatch.setattr(batch.QuantisedState, "feed", watched)
    monkeypatch.setattr("flm_plugins.base.runtime.tuning.run_plan.is_batch_invariant", lambda *_: False)
    load_model(TOY, tmp_path, "auto")
    assert 1 in chunks and max(chunks) > 64


def test_the_verdict_is_measured_once_and_a_named_scheme_never(tmp_path):
    def measures(precision):
        labels = []
        open_model(TOY, tmp_path, precision).prepare(lambda label, *_: labels.append(label))
        return any("Measuring" in label and "reuse" not in label for label in labels)

    assert [measures("int8"), measures("auto"), measures("auto")] == [False, True, False]
