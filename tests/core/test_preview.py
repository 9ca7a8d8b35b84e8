"""`/v1/preview`: the frames of a file, for a client that cannot decode it."""

import base64

import jsonschema
import pytest

from tests.media.samples import distance, number_of, numbered, read_picture, saved, scene, video
from tests.support.scripts import error_of

AVI = video(numbered(200), "avi", "mpeg4")


def preview(server, file, **query):
    return server.post("/v1/preview", data=file, params=query)


def pixels_of(frame):
    return read_picture(base64.b64decode(frame["jpeg"]))


def test_a_video_gives_timed_frames_as_documented(scripted_server):
    reply = preview(scripted_server, AVI, max_frames=4, longest_side=32).json()
    frames = [(frame["time"], number_of(pixels_of(frame))) for frame in reply["frames"]]
    assert frames == [(2.5, 25), (7.5, 75), (12.5, 125), (17.5, 175)]
    assert (reply["duration"], reply["warnings"]) == (pytest.approx(20), [])
    assert pixels_of(reply["frames"][0]).shape == (24, 32, 3)
    document = scripted_server.get("/openapi.json").json()
    shape = document["paths"]["/v1/preview"]["post"]["responses"]["200"]["content"]["application/json"]
    jsonschema.validate(reply, document | shape["schema"])


def test_a_picture_gives_one_frame_with_no_time(scripted_server):
    reply = preview(scripted_server, saved(scene(), "TIFF"), max_frames=4).json()
    (frame,) = reply["frames"]
    assert (reply["duration"], frame["time"]) == (None, None)
    assert distance(pixels_of(frame), scene()) < 2


@pytest.mark.parametrize(
    ("file", "query", "words"),
    [
        (b"", {}, "empty"),
        (b"no pixels", {}, "cannot be decoded"),
        (AVI, {"max_frames": 129}, "--max-raw-frames"),
        (AVI, {"longest_side": "wide"}, "longest_side"),
    ],
    ids=["empty", "text", "frames", "side"],
)
def test_refusals(scripted_server, file, query, words):
    assert words in error_of(preview(scripted_server, file, **query))
