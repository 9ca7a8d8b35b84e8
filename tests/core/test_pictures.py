"""Picture parts, and /v1/frames."""

import json

import numpy as np
import pytest

from tests.support import Server, image_part, raw_part, text_part
from tests.support.scripts import error_of, request_seen

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("frames")


@pytest.fixture(scope="module")
def server(folder):
    flags = ["--allow-raw-path", folder, "--max-raw-frames", 6, "--max-raw-mb", 3, "--frame-store-mb", 1]
    with Server("scripted", *flags, plugins=["scripted"]) as server:
        yield server


def parts_seen(server, *parts):
    return request_seen(server.chat(list(parts)))["messages"][0]["parts"]


def push(server, frames, **query):
    return server.post(
        "/v1/frames", params={"shape": ",".join(map(str, frames.shape)), **query}, data=frames.tobytes()
    )


def by_id(ids):
    return {"type": "frames", "frames": {"ids": ids}}


def test_every_form_gives_the_model_the_same_pixels(server, folder):
    FRAMES.tofile(folder / "clip.rgb")
    forms = [
        [raw_part(FRAMES)],
        [raw_part(FRAMES, path=str(folder / "clip.rgb"))],
        [image_part(frame) for frame in FRAMES],
        [{"type": "image_url", "image_url": image_part(frame)["image_url"]["url"]} for frame in FRAMES],
        [by_id(push(server, FRAMES).json()["ids"])],
    ]
    (digests,) = {tuple(picture["sha"] for picture in parts_seen(server, *form)) for form in forms}
    assert len(set(digests)) == 3


def test_parts_keep_their_order_slices_and_origin(server):
    parts = [
        image_part(FRAMES[0]),
        text_part("a"),
        raw_part(FRAMES[:2]),
        image_part(FRAMES[0], detail="low"),
        raw_part(FRAMES[:1], max_slice_nums=4),
    ]
    seen = [p if p == "a" else (p["origin"], p["slices"]) for p in parts_seen(server, *parts)]
    at = "messages[0].content[{}]".format
    assert seen == [(at(0), 9), "a", (at(2), 1), (at(2), 1), (at(3), 1), (at(4), 4)]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"pixel_format": "rgb8"}, "expected 'RGB8', found 'rgb8'"),
        ({"layout": None}, "expected 'THWC', found nothing"),
        ({"dtype": "float32"}, "expected 'uint8', found 'float32'"),
        ({"shape": [3, 6, 8]}, "expected a list of 4 items, found [3, 6, 8]"),
        ({"shape": [3, 6, 6, 4]}, "expected [frames, height, width, 3], found [3, 6, 6, 4]"),
        ({"shape": [3.0, 6, 8, 3]}, "found 3.0"),
        ({"shape": [True, 18, 8, 3]}, "found true"),
        ({"shape": ["3", 6, 8, 3]}, "found '3'"),
        ({"shape": [0, 6, 8, 3]}, "found 0"),
        ({"shape": [2, 6, 8, 3]}, "432"),
        ({"max_slice_nums": 0}, "from 1 to 9, found 0"),
        ({"max_slice_nums": 10}, "from 1 to 9, found 10"),
        ({"data": None}, "exactly one of data and path"),
        ({"data": "AAAA", "path": "x"}, "exactly one of data and path"),
        ({"data": "AA*A"}, "base64"),
    ],
)
def test_a_bad_raw_part(server, fields, words):
    message = error_of(server.chat([text_part("a"), raw_part(FRAMES, **fields)]))
    assert message.startswith("messages[0].content[1]: ")
    assert words in message


@pytest.mark.parametrize(
    "part",
    [{"type": "input_audio"}, {"type": "text"}, {}, None, "a", {"type": "image_url", "image_url": "AAAA"}],
)
def test_a_bad_part_is_never_dropped(server, part):
    assert error_of(server.chat([text_part("a"), part])).startswith("messages[0].content[1]: ")


def test_limits_are_summed_and_come_before_any_decoding(server):
    assert len(parts_seen(server, raw_part(FRAMES), raw_part(FRAMES))) == 6
    damaged = [{"type": "image_url", "image_url": "AAAA"}, raw_part(FRAMES, data="*")]
    assert "--max-raw-frames" in error_of(server.chat([*damaged, raw_part(FRAMES), raw_part(FRAMES[:1])]))
    at_the_limit = raw_part(np.zeros((1, 1024, 1024, 3), np.uint8))
    assert len(parts_seen(server, at_the_limit)) == 1
    assert "--max-raw-mb" in error_of(server.chat([at_the_limit, raw_part(FRAMES[:1])]))


def test_paths_are_off_by_default(scripted_server, folder):
    assert "--allow-raw-path" in error_of(
        scripted_server.chat([raw_part(FRAMES, path=str(folder / "clip.rgb"))])
    )


@pytest.mark.parametrize("model", ["seeing:1", "plain:1", "never-heard-of:7b"])
def test_other_models_refuse_raw_frames(server, model):
    for response in (
        server.chat([raw_part(FRAMES)], model=model),
        server.chat([by_id(["x"])], model=model),
        push(server, FRAMES, model=model),
    ):
        assert "scripted:all" in error_of(response).partition("Models that do:")[2]


def test_pushed_frames_are_encoded_before_the_reply(server):
    reply = push(server, FRAMES, model="scripted").json()
    assert (len(reply["ids"]), reply["views_encoded"]) == (3, 3)


def test_ids_that_have_gone_are_listed(server):
    (old,) = push(server, np.full((1, 512, 512, 3), 1, np.uint8)).json()["ids"]
    (new,) = push(server, np.full((1, 512, 512, 3), 2, np.uint8)).json()["ids"]
    message = error_of(server.chat([by_id([old, new])]))
    assert old in message
    assert new not in message


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("3,6,8", "4 items"),
        ("3,6,x,3", "found 'x'"),
        ("2,6,8,3", "288"),
        ("7,6,8,3", "--max-raw-frames"),
        (None, "shape"),
    ],
)
def test_a_bad_push(server, shape, words):
    assert words in error_of(push(server, FRAMES, shape=shape))


def test_earlier_arguments_may_look_like_a_body_of_raw_frames(scripted_server):
    arguments = {"messages": [{"role": "user", "content": [raw_part(np.zeros((1, 1, 1, 3), np.uint8))]}]}
    for given in (arguments, json.dumps(arguments)):
        call = {"id": "1", "type": "function", "function": {"name": "send", "arguments": given}}
        history = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Sent."}]
        seen = request_seen(scripted_server.chat(messages=[{"role": "user", "content": "Hi"}, *history]))
        assert seen["messages"][1]["tool_calls"] == [{"name": "send", "arguments": arguments}]
