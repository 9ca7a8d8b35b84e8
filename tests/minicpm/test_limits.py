"""The limits that the plugin owns: each is a 400 before any model work, and the server goes on serving."""

import numpy as np
import pytest

from tests.support import TOY, Server, raw_part, text_part


@pytest.fixture(scope="module")
def server():
    with Server(TOY, "--max-raw-frames", 256, "--ctx-len", 17400, "--precision", "int8", "--threads", 1) as s:
        yield s


def blank(count, height=224, width=398):
    return raw_part(np.zeros((count, height, width, 3), np.uint8))


def refusal(server, *parts):
    before = server.get("/health").json()["models"][TOY]["caches"]
    response = server.chat(list(parts))
    assert response.status_code == 400, response.text
    assert server.get("/health").json()["models"][TOY]["caches"] == before
    assert server.chat([blank(1)], max_tokens=1).ok
    return response.json()["error"]["message"].replace(",", "")


def test_235_frames_are_answered(server):
    response = server.chat([blank(235)], max_tokens=1)
    assert response.status_code == 200, response.text
    assert response.json()["usage"]["prompt_tokens"] > 17280


def test_236_frames_are_refused_with_their_token_count(server):
    message = refusal(server, blank(200), blank(36))
    assert "17354" in message and "17300" in message


def test_pictures_and_text_must_fit_the_context(server):
    message = refusal(server, blank(200, 9, 16), text_part("1" * 3000))
    assert "17400" in message and "--ctx-len" in message


def test_a_very_thin_frame_is_refused(server):
    assert refusal(server, text_part("?"), blank(1, 1, 200_000)).startswith("messages[0].content[1]: ")


def test_one_pixel_is_enough(server):
    assert server.chat([blank(1, 1, 1)], max_tokens=1).ok
