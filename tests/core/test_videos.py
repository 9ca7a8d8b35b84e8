"""Videos in a request: their shapes, their times, and what a model is given."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import ANY

import numpy as np
import pytest

from tests.media.samples import b64, numbered, saved, video
from tests.support import chunks_of, raw_part, text_part, wait_until
from tests.support.scripts import error_of, request_seen

FRAMES = np.stack(numbered(3))
PNGS = [b64(saved(frame)) for frame in FRAMES]
CLIP = "data:video/mp4;base64," + b64(video(numbered(40)))


@pytest.fixture
def server(scripted_server):
    return scripted_server


def url_part(url, **fields):
    return {"type": "video_url", "video_url": {"url": url, **fields}}


def seen(server, part, **fields):
    """The times and numbers of the frames of the one video that a model is given, and its duration."""
    reply = server.chat([part], model="watching:1", **fields)
    (found,) = request_seen(reply)["messages"][0]["parts"]
    timed = [(frame["time"], int(frame["stripes"], 2)) for frame in found["frames"]]
    assert reply.json()["videos"] == [
        {
            "part": "messages[0].content[0]",
            "times": [t for t, _ in timed],
            "key_frames": ANY,
            "duration": pytest.approx(found["duration"]),
            "warnings": [],
        }
    ]
    return timed, pytest.approx(found["duration"])


@pytest.mark.parametrize(
    "part",
    [
        url_part(CLIP),
        {"type": "video_url", "video_url": CLIP},
        {"type": "video", "video": CLIP},
        {"type": "input_video", "input_video": {"data": CLIP.partition(",")[2], "format": "mp4"}},
        {"type": "input_video", "input_video": {"url": CLIP}},
    ],
)
def test_a_file_gives_a_frame_a_second(server, part):
    assert seen(server, part) == ([(0.5, 5), (1.5, 15), (2.5, 25), (3.5, 35)], 4)
    assert seen(server, part, mm_processor_kwargs={"fps": 0.5}) == ([(1, 10), (3, 30)], 4)


@pytest.mark.parametrize(
    ("part", "fields"),
    [
        (url_part(PNGS, fps=2), {}),
        (url_part(PNGS, times=[0, 0.5, 1]), {}),
        (url_part("data:video/jpeg;base64," + ",".join(PNGS)), {"mm_processor_kwargs": {"fps": [2.0]}}),
        ({"type": "video", "video": [f"data:image/png;base64,{png}" for png in PNGS], "fps": 2}, {}),
        (raw_part(FRAMES, video=True, fps=2), {}),
        (raw_part(FRAMES, video=True, times=[0, 0.5, 1]), {}),
    ],
)
def test_a_list_of_frames_is_a_video(server, part, fields):
    assert seen(server, part, **fields) == ([(0, 0), (0.5, 1), (1, 2)], 1.5)


def test_pushed_frames_are_a_video_only_if_the_part_says_so(server):
    ids = server.post("/v1/frames?shape=3,48,64,3", data=FRAMES.tobytes()).json()["ids"]
    assert seen(server, {"type": "frames", "frames": {"ids": ids, "video": True}}) == (
        [(0, 0), (1, 1), (2, 2)],
        3,
    )
    for part in {"type": "frames", "frames": {"ids": ids}}, raw_part(FRAMES):
        reply = server.chat([part], model="watching:1")
        assert [each["time"] for each in request_seen(reply)["messages"][0]["parts"]] == [None] * 3
        assert "videos" not in reply.json()


def test_a_part_of_a_file_or_a_list(server):
    assert seen(server, url_part(CLIP, start=2, end=99)) == ([(2.5, 25), (3.5, 35)], 4)
    assert seen(server, url_part(PNGS, start=1, max_frames=1)) == ([(2, 2)], 3)


def test_a_model_that_knows_only_pictures_gets_the_frames(server):
    parts = request_seen(server.chat([url_part(CLIP), text_part("?")], model="seeing:1"))["messages"][0][
        "parts"
    ]
    assert [part["time"] for part in parts[:-1]] == [0.5, 1.5, 2.5, 3.5] and parts[-1] == "?"


def test_a_stream_has_the_times_with_its_usage_and_damage_is_told(server):
    data = video(np.random.default_rng(0).integers(0, 256, (40, 48, 64, 3), np.uint8), "matroska")
    last = chunks_of(server.chat([url_part(b64(data[: len(data) // 2]))], stream=True))[-1]
    assert last["usage"] and "cut short" in last["videos"][0]["warnings"][0]


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (url_part(CLIP, start=9), "ends at 4.0 s"),
        (url_part(CLIP, start=-1), "video_url.start: expected a number"),
        (url_part(CLIP, times=[1]), "a list of frames"),
        (url_part(PNGS, times=[0, 1]), "one for each of 3 frames"),
        (url_part(PNGS, times=[2, 1, 0]), "in order"),
        (url_part(PNGS, fps=1e-320), "last at most"),
        (url_part(PNGS, duration=1), "the last frame is at 2 s"),
        (url_part(PNGS, start=0.2, end=0.4), "no frame of the list"),
        (url_part([]), "a list of 1 to"),
        (url_part([PNGS[0]] * 129), "--max-raw-frames"),
        (url_part("data:video/jpeg;base64,AAAA,AAAA"), "expected a picture file"),
        (raw_part(FRAMES, times=[0, 1, 2]), "expected true, since times is set"),
        ({"type": "video", "video": 7}, "expected a string or a list"),
        ({"type": "input_video"}, "found nothing"),
    ],
)
def test_a_mistake_is_named(server, part, words):
    message = error_of(server.chat([part]))
    assert message.startswith("messages[0].content[0]") and words in message


@cache
def slow_part():
    """Seconds of decoding: bare streams with B-frames are read from their start."""
    frames = np.zeros((50, 1080, 1920, 3), np.uint8)
    return url_part(b64(video(frames, "h264", preset="ultrafast", bf="2") * 180))


def busy_for(server, seconds):
    before = sum(server.worker.cpu_times()[:2])
    time.sleep(seconds)
    return sum(server.worker.cpu_times()[:2]) - before > seconds / 4


def test_decoding_stops_when_its_client_leaves(server):
    with server.begin_chat([slow_part()]):
        wait_until(lambda: busy_for(server, 0.3))
    time.sleep(0.6)
    assert not busy_for(server, 0.5)


def test_decoding_stops_when_it_is_cancelled(server):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.chat, [slow_part()], request_id="slow", n=2)
        wait_until(lambda: server.post("/api/cancel", json={"request_id": "slow"}).json()["cancelled"])
        assert [choice["finish_reason"] for choice in reply.result(timeout=2).json()["choices"]] == [
            "cancel"
        ] * 2


@pytest.mark.parametrize(
    "part",
    [
        url_part(CLIP) | {"start": 1, "end": 3, "fps": 0.5},
        {"type": "video", "video": CLIP, "video_start": 1, "video_end": 3, "nframes": 1},
    ],
)
def test_options_beside_the_video_count(server, part):
    assert seen(server, part) == ([(2, 20)], 4)
