"""The 4x tower is got ready on first use and measured, and the caches tell the modes apart."""

import gc
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest

from flm_core.media import Footage
from flm_core.media.stacking import stack
from flm_plugins.base import Options, Progress
from flm_plugins.base.runtime.devices import targets
from flm_plugins.base.runtime.engine import batch
from flm_plugins.base.runtime.graphs.quantisation import quantised_tower
from flm_plugins.base.runtime.tuning import precision
from flm_plugins.minicpm_v47 import Toy
from tests.devices.stand_in import NPU, loaded
from tests.oracle.cases import ask, picture, user, video
from tests.oracle.compare import NO_CACHES, load_model, tokens_of

PLAIN = picture(0)
FINE = replace(PLAIN, downsample_mode="4x")


def about(*parts):
    return ask(user(*parts, "What is this?"), max_tokens=2, top_logprobs=3)


def answer(model, *parts):
    """Its tokens, and the last report of progress."""
    events = list(model.generate(about(*parts)))
    return tokens_of(events), [event for event in events if isinstance(event, Progress)][-1]


def stored_for_4x(store):
    return {path.name for path in store.glob("*/*/*/*4x*") if path.is_dir()}


@pytest.fixture(scope="module")
def unused_store(tmp_path_factory):
    """A store in which the toy has been prepared under `auto`."""
    store = tmp_path_factory.mktemp("modes")
    loaded(store, device="cpu")
    return store


@pytest.fixture
def toy_store(unused_store, tmp_path):
    return shutil.copytree(unused_store, tmp_path / "store")


def test_the_tower_is_measured_on_first_use_and_then_stored(toy_store, monkeypatch):
    model = loaded(toy_store, device="cpu")
    assert model.plan(about(PLAIN)).prepare is None
    first = model.plan(about(FINE))
    assert not stored_for_4x(toy_store) and "precision_4x" not in model.status()
    first.prepare()
    measured, expected = model.status()["precision_4x"], tokens_of(first.steps)
    assert measured["tower"] == "int8" and 0 < measured["mean_kl"] <= measured["bound"]
    assert model.plan(about(FINE)).prepare is None
    assert len([name for name in stored_for_4x(toy_store) if name.startswith("tower")]) == 1

    monkeypatch.setattr(precision, "record_reference", None)
    planned = model.plan(about(FINE))
    tower = weakref.ref(model.instance().prepared.modes.tower("4x"))
    del first
    gc.disable()
    try:
        model.unload()
        assert tower() is None, "unloading frees it at once"
    finally:
        gc.enable()
    model.load()
    assert "precision_4x" not in model.status(), "a start opens no second tower"
    assert tokens_of(planned.steps) == expected and model.status()["precision_4x"] == measured


def test_a_tower_that_strays_only_in_the_4x_mode_steps_down(toy_store, monkeypatch):
    model, rounded = loaded(toy_store, device="cpu"), quantised_tower.round_probabilities

    def spoilt(g, *given):
        codes, scales = rounded(g, *given)
        return codes, g.op("Mul", scales, np.float32(-300))

    monkeypatch.setattr(quantised_tower, "round_probabilities", spoilt)
    model.plan(about(FINE)).prepare()
    usual, fine = (model.status()[key] for key in ("precision", "precision_4x"))
    assert fine["rejected"].startswith("int8 (") and fine["mean_kl"] <= fine["bound"]
    assert "self_attn" in fine["tower_in_fp32"] and "tower_in_fp32" not in usual


def test_a_decoder_that_strays_in_the_4x_mode_gets_an_exact_tower_and_a_warning(
    toy_store, monkeypatch, caplog
):
    model, quantise = loaded(toy_store, device="cpu"), batch.quantise_block
    monkeypatch.setattr(batch, "quantise_block", lambda keys, values: quantise(keys, -9 * values))
    model.plan(about(FINE)).prepare()
    fine = model.status()["precision_4x"]
    assert fine["tower"] == "fp32" and fine["mean_kl"] > fine["bound"]
    assert "--precision fp32" in caplog.text


def test_the_4x_tower_stays_on_the_cpu_beside_a_device(toy_store, monkeypatch):
    expected, _ = answer(loaded(toy_store, device="cpu"), FINE)
    monkeypatch.setattr(targets, "PROVIDERS", (NPU,))
    model = loaded(toy_store, device="npu")
    assert answer(model, FINE)[0] == expected
    assert answer(model, picture(1), replace(picture(2), downsample_mode="4x"))[1].views_encoded == 2
    placement = model.status()["placement"]
    assert (placement["tower"]["kind"], placement["tower_4x"]["kind"]) == ("npu", "cpu")


def test_the_caches_tell_the_modes_apart(small, store, fp32):
    page, frames = picture(1, 1400, 1500, 9), video(*(picture(n, 90, 160) for n in range(3)))
    model = load_model(small, store, threads=2)
    for parts in (
        [PLAIN],
        [FINE],
        [FINE, PLAIN, replace(picture(2), downsample_mode="4x"), picture(2)],
        [page],
        [replace(page, max_slices=36)],
        [frames],
        [stack(Footage(frames), 3).video],
    ):
        assert answer(model, *parts)[0] == answer(fp32, *parts)[0]
    assert answer(model, "Look:", FINE, PLAIN)[1].views_cached == 2


def test_prompts_in_different_modes_share_a_step_and_keep_their_answers(toy_store):
    model = Toy(Options(store=toy_store, threads=2, device="cpu", **NO_CACHES))
    model.load()
    batch = [model.plan(about(each)).steps for each in (PLAIN, FINE)]
    while running := [steps for steps in batch if not steps.done]:
        running[0].step(running)
    assert [tokens_of(steps.events) for steps in batch] == [answer(model, each)[0] for each in (PLAIN, FINE)]


def scene(count, mode="16x"):
    """A still background, over which a square moves."""
    frames = [
        replace(PLAIN, pixels=PLAIN.pixels.copy(), _digest=b"", downsample_mode=mode) for _ in range(count)
    ]
    for index, frame in enumerate(frames):
        frame.pixels[100:120, 30 * index : 30 * index + 20] = 255
    return Footage(video(*frames))


def test_key_frames_are_reused_between_grids_and_never_in_the_4x_mode(toy_store):
    model = loaded(toy_store, device="cpu", reuse="on", **NO_CACHES)
    _, stacked = answer(model, stack(scene(9), 3).video)
    assert stacked.views_encoded == 6 and stacked.views_reused > 1

    model, fine = loaded(toy_store, device="cpu", reuse="on"), scene(2, "4x")
    answer(model, scene(2).with_key_frames().video)
    held = model.status()["caches"]["key_frames"]
    tokens, progress = answer(model, fine.with_key_frames().video)
    assert (progress.views_encoded, progress.views_reused) == (2, 0)
    assert model.status()["caches"]["key_frames"] == held and answer(model, fine.video)[0] == tokens
