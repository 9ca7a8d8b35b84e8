"""`downsample_mode`, `stack_frames` and `max_slice_nums`, in a request and in its parts, in each protocol."""

import numpy as np
import pytest

from tests.media.samples import b64, numbered, saved, video
from tests.support import TOY, image_part, raw_part
from tests.support.scripts import error_of

PIXELS = np.zeros((224, 398, 3), np.uint8)
FRAMES = np.stack(numbered(6))
PNGS = [b64(saved(frame)) for frame in FRAMES]
PAGE = np.zeros((1500, 1500, 3), np.uint8)
FINE = {"downsample_mode": "4x"}


def video_part(url, **fields):
    return {"type": "video_url", "video_url": {"url": url, **fields}}


def tokens(server, *parts, **arguments):
    body = {"messages": [{"role": "user", "content": list(parts)}], "mm_processor_kwargs": arguments}
    reply = server.post("/v1/chat/completions/input_tokens", json=body)
    assert reply.ok, reply.text
    return reply.json()["input_tokens"]


def test_a_part_wins_over_the_request_and_raw_frames_keep_their_own_slices(toy_server):
    server, page = toy_server, image_part(PAGE)
    usual, many = tokens(server, page), tokens(server, page, max_slice_nums=36)
    assert many > usual == tokens(server, image_part(PAGE, max_slice_nums=9), max_slice_nums=36)
    assert tokens(server, image_part(PAGE, max_slice_nums=36)) == many
    beside = {"type": "input_image", "image_url": page["image_url"]["url"], "max_slice_nums": 36}
    assert tokens(server, beside) == many
    assert tokens(server, image_part(PAGE, detail="low"), max_slice_nums=36) < usual
    raw = raw_part(PAGE[None])
    assert tokens(server, page, raw, max_slice_nums=36) - many == tokens(server, page, raw) - usual
    clip = [page["image_url"]["url"]]
    assert tokens(server, video_part(clip), max_slice_nums=9) == tokens(
        server, video_part(clip, detail="high")
    )


@pytest.mark.parametrize("option", [FINE, {"max_slice_nums": 9}, {"stack_frames": 3}])
def test_an_option_beside_raw_frames_is_the_same_as_one_in_them(toy_server, option):
    frames = np.zeros((3, 600, 900, 3), np.uint8)
    plain, within = raw_part(frames, video=True), raw_part(frames, video=True, **option)
    assert tokens(toy_server, plain | option) == tokens(toy_server, within) != tokens(toy_server, plain)


def test_the_requests_rate_reaches_raw_frames_that_are_a_video(toy_server):
    reply = toy_server.chat([raw_part(FRAMES[:3], video=True)], max_tokens=1, mm_processor_kwargs={"fps": 5})
    assert reply.json()["videos"][0]["times"] == [0, 0.2, 0.4]


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/responses", "/v1/decisions"])
def test_a_mode_at_the_top_of_a_request_is_told_where_it_belongs(toy_server, route):
    reply = toy_server.post(route, json=requests_about(PIXELS)[route] | FINE)
    assert "belongs in mm_processor_kwargs" in error_of(reply)


def test_every_form_of_a_video_is_stacked_alike(toy_server):
    def reply(part, **arguments):
        found = toy_server.chat(
            [part], max_tokens=1, logprobs=True, temperature=0, mm_processor_kwargs=arguments
        )
        return found.json()["videos"][0]["times"], found.json()["choices"][0]["logprobs"]

    ids = toy_server.post("/v1/frames?shape=6,48,64,3&encode=false", data=FRAMES.tobytes()).json()["ids"]
    file = b64(video(FRAMES, "matroska", "ffv1", rate=3))
    expected = reply(video_part(file), stack_frames=3)
    assert expected[0] == [0, 0.333, 1, 1.333]
    timed = {"times": [0, 0.333, 0.667, 1, 1.333, 1.667]}
    assert reply(video_part(file, stack_frames=3), stack_frames=5) == expected
    assert reply(video_part(PNGS, stack_frames=3, **timed)) == expected
    assert reply(raw_part(FRAMES, video=True, **timed), stack_frames=3) == expected
    assert (
        reply({"type": "frames", "frames": {"ids": ids, "video": True, "stack_frames": 3, **timed}})
        == expected
    )
    assert reply(video_part(file, stack_frames=1), stack_frames=3) == reply(video_part(file)) != expected


@pytest.mark.parametrize(
    ("part", "arguments", "message"),
    [
        (None, {"use_image_id": False}, "mm_processor_kwargs.use_image_id: expected nothing"),
        (None, {"downsample_mode": "8x"}, "mm_processor_kwargs.downsample_mode: expected '16x' or '4x'"),
        (None, {"stack_frames": 0}, "mm_processor_kwargs.stack_frames: expected an integer from 1 to 16"),
        (
            None,
            {"max_slice_nums": 37},
            "mm_processor_kwargs.max_slice_nums: expected an integer from 1 to 36",
        ),
        (
            image_part(PIXELS, max_slice_nums=37),
            {},
            "image_url.max_slice_nums: expected an integer from 1 to 36",
        ),
        (image_part(PIXELS, downsample_mode=4), {}, "image_url.downsample_mode: expected '16x' or '4x'"),
        (
            raw_part(FRAMES, max_slice_nums=10),
            {},
            "image_raw.max_slice_nums: expected an integer from 1 to 9",
        ),
        (raw_part(FRAMES, stack_frames=3), {}, "image_raw.video: expected true, since stack_frames is set"),
        (raw_part(FRAMES) | {"max_slice_nums": 36}, {}, "max_slice_nums: expected an integer from 1 to 9"),
        (image_part(PIXELS), {"stack_frames": 3}, "stack_frames: it would change nothing"),
        (raw_part(FRAMES), {"stack_frames": 3}, "mm_processor_kwargs.stack_frames: it would change nothing"),
        (
            raw_part(FRAMES),
            {"max_slice_nums": 4},
            "mm_processor_kwargs.max_slice_nums: it would change nothing",
        ),
        (raw_part(np.zeros((129, 1, 1, 3), np.uint8), video=True), {"stack_frames": 5}, "has 129 frames"),
    ],
)
def test_a_mistake_is_a_400_that_names_its_field(toy_server, part, arguments, message):
    assert message in error_of(toy_server.chat([part] if part else "Hi", mm_processor_kwargs=arguments))


@pytest.mark.parametrize(("name", "value"), [*FINE.items(), ("stack_frames", 3), ("max_slice_nums", 36)])
def test_a_model_that_lacks_a_mode_refuses_it(scripted_server, name, value):
    def refusal(part, **fields):
        return error_of(scripted_server.chat([part], model="watching:1", **fields))

    words = f"watching:1 does not take {name} {value!r}. Models that do: minicpm-v-4.7:1b"
    asked = refusal(video_part(PNGS), mm_processor_kwargs={name: value})
    assert asked.startswith(f"mm_processor_kwargs.{name}: {words}")
    assert refusal(video_part(PNGS, **{name: value})).startswith(f"messages[0].content[0]: {words}")


def test_values_that_change_nothing_need_no_capability(scripted_server):
    usual = {"downsample_mode": "16x", "stack_frames": 1, "max_slice_nums": 9, "max_pixels": None}
    assert scripted_server.chat([image_part(PIXELS)], model="seeing:1", mm_processor_kwargs=usual).ok
    assert scripted_server.chat([raw_part(FRAMES, max_slice_nums=4)]).ok


def requests_about(pixels):
    """For each route, a request about one picture."""
    png = b64(saved(pixels))
    said = [{"role": "user", "content": [{"type": "input_image", "image_url": png}]}]
    question = {"type": "predicate", "instructions": "Is it dark?"}
    ollama = {"stream": False, "options": {"num_predict": 1}}
    return {
        "/v1/chat/completions": {"messages": said, "max_tokens": 1},
        "/v1/responses": {"input": said, "max_output_tokens": 1},
        "/v1/decisions": {"input": said, "questions": [question]},
        "/api/chat": {"messages": [{"role": "user", "images": [png]}], **ollama},
        "/api/generate": {"images": [png], **ollama},
        "/v1/systemone": {"images": [png], "questions": {"dark": question | {"type": "noul"}}},
    }


@pytest.mark.parametrize("route", requests_about(PIXELS))
def test_every_protocol_honours_the_arguments_or_refuses_them(toy_server, route):
    def post(**arguments):
        return toy_server.post(route, json=requests_about(PIXELS)[route] | {"mm_processor_kwargs": arguments})

    def read(reply):
        usage = reply.json().get("usage", {})
        return usage.get("prompt_tokens") or usage.get("input_tokens") or reply.json()["prompt_eval_count"]

    assert read(post(**FINE)) - read(post()) == 12 * 21 - 6 * 11
    refusal = post(slice_mode=False)
    assert refusal.status_code == 400 and "mm_processor_kwargs.slice_mode" in refusal.text
    measured = toy_server.get("/health").json()["models"][TOY]["precision_4x"]
    assert measured["mean_kl"] <= measured["bound"]


def test_each_part_has_its_own_mode(toy_server):
    plain, fine = raw_part(PIXELS[None]), raw_part(PIXELS[None], **FINE)
    neither, one, both = (
        tokens(toy_server, *parts) for parts in ((plain, plain), (plain, fine), (fine, fine))
    )
    assert both - one == one - neither > 0
    assert tokens(toy_server, plain, image_part(PIXELS, downsample_mode="16x"), **FINE) == one


def test_the_modes_count_against_the_token_budget(toy_server):
    frames = raw_part(np.zeros((70, 9, 16, 3), np.uint8))
    assert tokens(toy_server, frames) < 17_300
    message = error_of(toy_server.chat([frames], mm_processor_kwargs=FINE))
    assert "the limit is 17300" in message and "4x" in message
    pages = [image_part(np.zeros((2700, 2700, 3), np.uint8))] * 8
    assert "the limit is 17300" in error_of(
        toy_server.chat(pages, mm_processor_kwargs={"max_slice_nums": 36})
    )


def test_frames_are_pushed_in_a_mode_and_named_in_any(toy_server, scripted_server):
    path, data = "/v1/frames?shape=1,48,64,3&downsample_mode=4x", (FRAMES[5] // 3).tobytes()
    ids = toy_server.post(path, data=data).json()["ids"]
    for mode, encoded in ((FINE, 0), ({}, 1)):
        reply = toy_server.chat([{"type": "frames", "frames": {"ids": ids, **mode}}], max_tokens=1)
        assert reply.json()["usage"]["prompt_tokens_details"]["views_encoded"] == encoded
    assert "does not take downsample_mode '4x'" in error_of(scripted_server.post(path, data=data))
