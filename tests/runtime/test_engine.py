import numpy as np
import pytest

from flm_plugins.base import Message, Options, Picture, Request, Sampling, Token
from flm_plugins.minicpm_v47 import MiniCpmV47
from tools.random_checkpoint import write_small

FRAMES = np.random.default_rng(0).integers(0, 256, (5, 224, 398, 3), np.uint8)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    write_small(folder / "small")

    def load(**options):
        model = MiniCpmV47(Options(store=folder, model_dir=folder / "small", precision="int8", **options))
        model.load()
        return model

    return load


def ask(model, frames, question="What happens?"):
    message = Message("user", (*map(Picture, frames), question))
    request = Request((message,), max_tokens=4, top_logprobs=3, sampling=Sampling(temperature=0))
    return [event for event in model.generate(request) if isinstance(event, Token)]


def test_the_number_of_threads_changes_no_bit(load):
    one, *others = (ask(load(threads=threads), FRAMES) for threads in (1, 2, 3))
    assert one[0].logprob.top
    assert others == [one, one]


def test_snapshots_of_one_clip_share_its_keys_and_values(load):
    model = load()
    clip = np.tile(FRAMES, (6, 1, 1, 1))
    ask(model, clip)
    first = model.status()["caches"]["prefixes"]["bytes"]
    ask(model, clip, "And then?")
    assert first < model.status()["caches"]["prefixes"]["bytes"] < 1.4 * first


def test_the_caches_keep_within_their_bytes(load):
    roomy = load()
    ask(roomy, FRAMES[:2])
    limits = {name: cache["bytes"] for name, cache in roomy.status()["caches"].items()}
    model = load(view_cache_bytes=limits["views"], prefix_cache_bytes=limits["prefixes"])
    for start in range(4):
        ask(model, FRAMES[start : start + 2])
        for name in "views", "prefixes":
            assert limits[name] / 2 < model.status()["caches"][name]["bytes"] <= limits[name]


@pytest.mark.parametrize(("room", "encoded"), [(1 << 20, 5), (0, 0)])
def test_warming_encodes_only_what_can_be_kept(load, room, encoded):
    *_, last = load(view_cache_bytes=room).warm([Picture(frame) for frame in FRAMES]).steps
    assert last.views_encoded == encoded
