"""Encoding only what changed: through the tower, the engine and a real server."""

import base64
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from flm_plugins.base import Picture, Progress, Video
from flm_plugins.base.change import changed_cells, with_key_frames
from flm_plugins.base.runtime.devices.sessions import blank, open_session
from flm_plugins.base.runtime.engine.tower import Work
from flm_plugins.base.runtime.graphs import Graph
from flm_plugins.base.runtime.graphs.quantisation.quantised_tower import QuantisedTower
from flm_plugins.base.runtime.graphs.quantisation.recipe import Recipe
from flm_plugins.base.runtime.graphs.reuse import reuse_feeds
from flm_plugins.base.runtime.storage.conversions import EXACT
from flm_plugins.base.runtime.tuning import reuse_proof
from flm_plugins.base.runtime.tuning.choice import Choice, ReuseProof
from flm_plugins.base.runtime.tuning.probes import Agreement, Probes
from flm_plugins.base.runtime.tuning.reuse_proof import encode_composites
from tests.cli.command import flm
from tests.media.samples import video as video_file
from tests.oracle.cases import ask, user
from tests.oracle.compare import NO_CACHES, load_model, open_model, tokens_of
from tests.support import TOY, Server, image_part, raw_part, text_part
from tests.support.cameras import planted, scene, shot, walk
from tools.layout import TOY as TOY_FOLDER

FRAMES = walk(6)


def clip(frames, key=None, slices=1):
    pictures = (Picture(frame, slices, time=second) for second, frame in enumerate(frames))
    named = None if key is None else Picture(key, slices, time=0)
    return ask(user(Video(tuple(with_key_frames(pictures, named)), len(frames)), "Who?"), max_tokens=2)


def run(model, request):
    events = list(model.generate(request))
    return tokens_of(events), [event for event in events if isinstance(event, Progress)][-1]


def distance(rows, reference):
    return np.linalg.norm(rows - reference) / np.linalg.norm(reference)


@pytest.fixture(scope="module")
def uncached(small, store):
    return load_model(small, store, "int8", reuse="on", **NO_CACHES)


@pytest.mark.parametrize("layers", [None, 1])
@pytest.mark.parametrize(("scheme", "rounding"), [("fp32", 1e-5), ("int8", 0.03), ("int8-block", 0.03)])
def test_the_graph_puts_changed_cells_in_their_places(uncached, monkeypatch, scheme, rounding, layers):
    """Whichever cells of an unchanged view are encoded anew, the result is the key frame's."""
    recipe = Recipe(scheme, reuse_layers=layers)
    tower = uncached.instance().conversions(lambda *_: None).tower(recipe, reuses=True)
    (view,) = tower.vision.cut(Picture(scene()))
    (key,) = tower.run([Work(view, keep=True)])
    cells = np.random.default_rng(0).random((12, 22)) < 0.3
    monkeypatch.setattr("flm_plugins.base.runtime.engine.tower.changed_cells", lambda *_: cells)
    (again,) = tower.run([Work(view, key.kept)])
    assert again.reused == pytest.approx(1 - cells.mean())
    assert distance(again.embeddings, key.embeddings) < rounding


@pytest.mark.parametrize("scheme", ["fp32", "int8"])
def test_what_changed_is_seen_even_after_a_blank_key_frame(uncached, scheme):
    tower = uncached.instance().conversions(lambda *_: None).tower(Recipe(scheme), reuses=True)
    dark = np.zeros((336, 616, 3), np.uint8)
    lit = dark.copy()
    lit[56:112, 280:392] = scene()[:56, :112]
    (key,), (whole,) = tower.run([Work(dark, keep=True)]), tower.run([Work(lit)])
    (partial,) = tower.run([Work(lit, key.kept)])
    tokens = [16, 17]  # The second row of 11, from the sixth.
    exact = whole.embeddings[tokens]
    assert partial.reused > 0.9
    assert distance(partial.embeddings[tokens], exact) < 0.3 * distance(key.embeddings[tokens], exact)


@pytest.mark.parametrize(("grey", "cells"), [(20, 9), (120, 1)])
def test_in_the_dark_the_cells_around_a_change_are_encoded_too(uncached, grey, cells):
    tower = uncached.instance().conversions(lambda *_: None).tower(Recipe("int8"), reuses=True)
    empty = np.full((336, 616, 3), grey, np.uint8)
    visited = empty.copy()
    visited[120:132, 288:300] += 80
    (key,) = tower.run([Work(empty, keep=True)])
    assert tower.run([Work(visited, key.kept)])[0].reused == pytest.approx(1 - cells / (12 * 22))
    assert tower.run([Work(empty, key.kept)])[0].reused == 1


def test_attention_keeps_new_values_far_larger_than_the_key_frames(tmp_path):
    width, rows, graph = 64, 16, Graph(tmp_path / "attention.onnx")
    scheme = QuantisedTower(graph, width, Recipe("int8"), None)
    scheme.begin_reuse()
    qkv = tuple(graph.input(name, (1, "rows", width)) for name in "qkv")
    graph.output("mixed", scheme.attention_in("int8", qkv, heads=1))
    graph.save()
    session = open_session(tmp_path / "attention.onnx", 1)
    no_key = {spec.name: blank(spec, 0) for spec in session.get_inputs() if spec.name.startswith("key.")}
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, rows, width), np.float32)
    feeds = {"q": q, "k": k, "v": v, "unchanged": np.arange(0)}
    key = dict(zip(no_key, session.run([f"{name}.next" for name in no_key], feeds | no_key), strict=True))

    v[:, :4] *= 10
    feeds = {"q": q[:, :4], "k": k[:, :4], "v": v[:, :4], "unchanged": np.arange(4, rows)}
    weights = np.exp(q[0, :4] @ k[0].T / 8)
    exact = weights / weights.sum(axis=1, keepdims=True) @ v[0]
    assert distance(session.run(["mixed"], feeds | key)[0][0], exact) < 0.05


def test_an_answer_depends_on_its_request_alone(small, store, uncached):
    large = walk(3, width=640, height=400)
    requests = [
        clip(FRAMES[:4]),
        clip(FRAMES[1:5], FRAMES[0]),
        clip(FRAMES[1:5]),
        ask(user(*map(Picture, FRAMES[:4]), "Who?"), max_tokens=2),
        clip([*FRAMES[:2], *walk(2, "rocket"), *FRAMES[:3]]),
        clip(FRAMES[5:], scene()),
        clip(large[1:], large[0], slices=9),
        clip(large, slices=9),
    ]
    expected = [run(uncached, request)[0] for request in requests]
    assert expected[1] != expected[2]
    for options in ({}, {"key_frame_cache_bytes": 0}, {"view_cache_bytes": 0}, {"threads": 2}):
        model = load_model(small, store, "int8", reuse="on", **options)
        assert [run(model, request)[0] for request in requests] == expected
        assert [run(model, request)[0] for request in reversed(requests)] == expected[::-1]


def test_a_still_frame_costs_nothing_and_a_cut_costs_no_more_than_a_picture(uncached):
    _, still = run(uncached, clip([shot(scene(), seed=seed) for seed in range(4)]))
    assert (still.views_encoded, still.views_reused) == (4, 3)
    _, cuts = run(uncached, clip([scene(name) for name in ("coffee", "rocket", "text")]))
    assert (cuts.views_encoded, cuts.views_reused) == (3, 0)


def test_key_frames_stay_within_their_room(small, store):
    model = load_model(small, store, "int8", reuse="on", key_frame_cache_bytes=2 << 20)
    for name in ("coffee", "rocket", "text", "camera"):
        run(model, clip(walk(2, name)))
    held = model.status()["caches"]["key_frames"]
    assert held["misses"] == 4 and 1 << 20 < held["bytes"] <= 2 << 20


@pytest.mark.parametrize(
    ("precision", "reuse", "why"),
    [("fp32", "on", "fp32 is exact"), ("int8", "off", "--reuse is off"), ("int8", "auto", "strays")],
)
def test_whole_frames_ignore_their_key_frames(small, tmp_path, monkeypatch, precision, reuse, why):
    def misplaced(changed, cell_patches):
        return reuse_feeds(np.roll(changed, 40), cell_patches)

    monkeypatch.setattr("flm_plugins.base.runtime.engine.tower.reuse_feeds", misplaced)
    model, request = load_model(small, tmp_path, precision, reuse=reuse), clip(FRAMES[:3])
    tokens, progress = run(model, request)
    assert progress.views_reused == 0 and why in model.status()["precision"]["video"]
    frames = tuple(replace(frame, key_frame=None) for frame in request.pictures)
    assert run(model, ask(user(Video(frames, 3), "Who?"), max_tokens=2))[0] == tokens
    assert run(model, clip(FRAMES[1:4]))[1].views_encoded == 1


def test_the_check_fails_if_reuse_is_forced_and_leaves_one_changed_cell_stale(tmp_path, monkeypatch):
    def check(reuse):
        return open_model(TOY_FOLDER, tmp_path, "auto", reuse=reuse).check(lambda *_: None)

    def all_but_the_middle_one(*given):
        cells = changed_cells(*given)
        cells.flat[np.flatnonzero(cells)[cells.sum() // 2]] = False
        return cells

    assert check("auto").facts["video"] == "only what changed is encoded"
    monkeypatch.setattr("flm_plugins.base.runtime.engine.tower.changed_cells", all_but_the_middle_one)
    automatic, forced = check("auto"), check("on")
    assert automatic.passed and not forced.passed and "stale" in forced.facts["video"]
    assert "stale" in automatic.facts["video"] and int(automatic.facts["video_stale_cells"]) > 0


def test_a_limit_takes_fewer_layers_from_the_key_frame_and_changes_no_picture(uncached):
    conversions = uncached.instance().conversions(lambda *_: None)
    towers = [conversions.tower(Recipe("int8", reuse_layers=limit), reuses=True) for limit in (None, 1)]
    deep, shallow = (tower.run([Work(*tower.vision.cut(Picture(scene())), keep=True)])[0] for tower in towers)
    assert np.array_equal(deep.embeddings, shallow.embeddings)
    # Each layer keeps the same arrays, and the stream is one more.
    assert len(deep.kept.state) - 1 == 2 * (len(shallow.kept.state) - 1)


@pytest.mark.parametrize(("sound", "served"), [(0, None), (1, 1), (2, 2), (4, 4), (6, 6)])
def test_reuse_that_strays_steps_down_to_the_most_layers_that_pass(monkeypatch, sound, served):
    def prove(recipes):
        layers = recipes["tower"].reuse_layers or 7
        return ReuseProof(0, Agreement(0.005 if layers <= sound else 0.02, 1, 1, 0, 0))

    prover = Mock(vision=Mock(reuse_layers=7), prove=Mock(side_effect=prove))
    monkeypatch.setattr(reuse_proof, "ReuseProver", lambda *_: prover)
    choice = reuse_proof.choose_reuse(None, None, Choice({"tower": Recipe("int8")}))
    assert choice.video.objection and choice.recipes["tower"].reuse_layers == served
    assert choice.shallow_video == (served and prove(choice.recipes)) and prover.prove.call_count <= 4


def test_fewer_layers_are_served_and_stored_unless_reuse_is_forced(small, tmp_path, monkeypatch):
    def prove(_, recipes):
        return ReuseProof(0, Agreement(0.005 if recipes["tower"].reuse_layers else 0.02, 1, 1, 0, 0))

    def served(reuse):
        model = load_model(small, tmp_path, "int8", reuse=reuse)
        tokens, progress = run(model, clip(FRAMES[:3]))
        assert progress.views_reused > 1
        return tokens, model.status()["precision"]

    monkeypatch.setattr(reuse_proof.ReuseProver, "prove", prove)
    tokens, facts = served("auto")
    assert facts["video_layers"] == "1, since reuse in all 2 strays (mean KL 0.02)"
    assert (facts["video"], facts["video_mean_kl"]) == ("only what changed is encoded", 0.005)
    monkeypatch.delattr(reuse_proof.ReuseProver, "prove")  # The stored plan serves both from here on.
    assert served("auto") == (tokens, facts)
    deeper, forced = served("on")
    assert deeper != tokens and forced["video_mean_kl"] == 0.02 and "video_layers" not in forced


def test_the_reference_of_the_proof_has_what_changed_and_not_the_fresh_noise(fp32):
    tower = fp32.instance().conversions(lambda *_: None).tower(EXACT)
    frames = [shot(scene(), seed=0), shot(scene(), seed=1), FRAMES[2]]
    views = Probes(fp32.instance().planner, [clip(frames)]).views
    key, still, visited = map(encode_composites(tower, views).get, (view.key for view in views))
    _, noisy, whole = tower.encode([tower.vision.cut(view.picture)[0] for view in views])
    assert np.array_equal(still, key) and not np.array_equal(noisy, key)
    assert distance(visited, whole) < 0.5 * distance(key, whole)


def said(server, part):
    response = server.chat([part, text_part("Colour?")], max_tokens=1, temperature=0, logprobs=True)
    assert response.status_code == 200, response.text
    reply = response.json()
    keys = reply["videos"][0]["key_frames"] if "videos" in reply else None
    return reply["choices"][0]["logprobs"], reply["usage"]["prompt_tokens_details"], keys


def in_base64(frame):
    return base64.b64encode(frame.tobytes()).decode()


def push(server, frames, **query):
    shape = ",".join(map(str, frames.shape))
    return server.post("/v1/frames", params={"shape": shape, **query}, data=frames.tobytes()).json()


def test_a_moving_window_and_single_frames_gain_and_pictures_never_do():
    with Server(TOY) as server:
        _, first, keys = said(server, raw_part(FRAMES[:4], video=True))
        assert keys == [0] * 4 and 0.25 < first["encoded_share"] < 0.4
        for window in (FRAMES[1:5], FRAMES[5:]):
            _, moved, keys = said(server, raw_part(window, video=True, key_frame=in_base64(FRAMES[0])))
            assert keys == [None] * len(window)
            assert moved["views_encoded"] == 1 and moved["encoded_share"] < 0.15
        assert said(server, raw_part(FRAMES[1:4]))[1]["encoded_share"] == 1
        metrics = dict(line.rsplit(" ", 1) for line in server.get("/metrics").text.splitlines())
        assert 4.5 < float(metrics[f'flm_views_total{{kind="reused",model="{TOY}"}}']) < 5
        assert float(metrics[f'flm_cache_bytes{{cache="key_frames",model="{TOY}"}}']) > 0


def test_a_key_frame_means_the_same_in_every_form(toy_server):
    frames = walk(4, "rocket")
    pushed = push(toy_server, frames, encode="false")
    key_id, *ids = pushed["ids"]
    key_url, *urls = (image_part(frame)["image_url"]["url"] for frame in frames)
    file = base64.b64encode(video_file(frames, "matroska", "ffv1", rate=1)).decode()
    parts = [
        raw_part(frames[1:], video=True, key_frame=in_base64(frames[0])),
        {"type": "frames", "frames": {"ids": ids, "video": True, "key_frame": key_id}},
        {"type": "video_url", "video_url": {"url": urls, "key_frame": key_url}},
        {"type": "video_url", "video_url": {"url": file, "start": 1, "key_frame": 0}},
    ]
    first, *others = (said(toy_server, part) for part in parts)
    assert pushed["views_encoded"] == 0 and first[1]["views_encoded"] == 4
    for logprobs, usage, keys in others:
        assert (logprobs, usage["views_encoded"], keys) == (first[0], 0, [None] * 3)


def test_a_key_frame_does_not_count_against_the_frame_limit():
    with Server(TOY, "--max-raw-frames", 2) as server:
        assert said(server, raw_part(FRAMES[1:3], video=True, key_frame=in_base64(FRAMES[0])))
        assert (
            server.chat([raw_part(FRAMES[1:4], video=True, key_frame=in_base64(FRAMES[0]))]).status_code
            == 400
        )


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (raw_part(FRAMES[:1], key_frame="AAAA"), "image_raw.video: expected true, since key_frame is set"),
        (raw_part(FRAMES[:1], video=True, key_frame="AAAA"), "key_frame: found 3 bytes"),
        (raw_part(FRAMES[:1], video=True, key_frame=0), "key_frame: expected a string"),
        ({"type": "video_url", "video_url": {"url": ["AAAA"], "key_frame": 1}}, "for a video file"),
        ({"type": "video_url", "video_url": {"url": "AAAA", "key_frame": True}}, "a string or a number"),
    ],
)
def test_a_bad_key_frame_is_named(toy_server, part, message):
    response = toy_server.chat([part])
    assert response.status_code == 400 and message in response.json()["error"]["message"]


def test_watch_encodes_each_frame_once_and_most_in_part():
    frames = [*walk(6), *(shot(planted(scene("rocket"), 9, 30 * i, 30, 9), seed=i) for i in range(6))]
    with Server(TOY) as server:
        flags = "--size", "398x224", "--no-live", "--window", 3, "--max-tokens", 1, "--url", server.url
        flm("watch", "-", "Colour?", *flags, stdin=np.stack(frames).tobytes())
        metrics = dict(line.rsplit(" ", 1) for line in server.get("/metrics").text.splitlines())
    encoded, reused = (
        float(metrics[f'flm_views_total{{kind="{k}",model="{TOY}"}}']) for k in ("encoded", "reused")
    )
    assert encoded == 12 and reused > 8.5
