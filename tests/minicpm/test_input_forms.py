"""Over HTTP, the same pixels give the same answer in any form, and the specification's limits hold."""

import numpy as np
import pytest

from tests.oracle.cases import picture
from tests.support import Server, image_part, raw_part, text_part

MODEL = "minicpm-v-4.7:1b"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("frames")


@pytest.fixture(scope="module", params=["fp32", "int8"])
def server(request, small, folder):
    """Random weights answer to every pixel. With caches on, one form would reuse another's work."""
    flags = ["--precision", request.param, "--view-cache-mb", 0, "--prefix-cache-mb", 0, "--threads", 1]
    with Server(MODEL, "--model-dir", small, "--allow-raw-path", folder, *flags) as server:
        yield server


def answer(server, *parts):
    fields = {"temperature": 0, "max_tokens": 6, "ignore_eos": True, "logprobs": True, "top_logprobs": 5}
    response = server.chat([*parts, text_part("Describe the video.")], model=MODEL, **fields)
    assert response.status_code == 200, response.text
    (choice,) = response.json()["choices"]
    assert len(choice["logprobs"]["content"]) == 6
    return choice, response.json()["usage"]["prompt_tokens"]


def test_data_path_png_and_pushed_frames_agree(server, folder):
    frames = np.stack([picture(seed).pixels for seed in range(3)])
    frames.tofile(folder / "clip.rgb")
    pushed = server.post(f"/v1/frames?model={MODEL}&shape=3,224,398,3", data=frames.tobytes()).json()
    expected = answer(server, raw_part(frames))
    assert answer(server, raw_part(frames, path=str(folder / "clip.rgb"))) == expected
    assert answer(server, *map(image_part, frames)) == expected
    assert answer(server, raw_part(frames[:1]), image_part(frames[1]), raw_part(frames[2:])) == expected
    assert answer(server, {"type": "frames", "frames": {"ids": pushed["ids"]}}) == expected
    assert answer(server, raw_part(frames[::-1])) != expected


def test_nine_slices_are_image_url_and_one_is_low_detail(server):
    pixels = picture(0, 480, 640).pixels
    sliced, whole = answer(server, image_part(pixels)), answer(server, image_part(pixels, detail="low"))
    assert answer(server, raw_part(pixels[None], max_slice_nums=9)) == sliced
    assert answer(server, raw_part(pixels[None])) == whole
    assert sliced[1] > whole[1] + 100
