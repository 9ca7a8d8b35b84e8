import base64

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_core.media import open_raw, split_frames
from flm_plugins.base import RequestError

from .samples import b64, budget

side = st.integers(1, 6)


@settings(derandomize=True, deadline=None)
@given(side, side, side, st.sampled_from(["", "\n", "\r\n"]))
def test_frames_come_back_in_order_whatever_the_line_breaks(frames, height, width, line_break):
    clip = np.random.default_rng(0).integers(0, 256, (frames, height, width, 3), dtype=np.uint8)
    data = base64.encodebytes(clip.tobytes()).decode().replace("\n", line_break)
    pictures = open_raw(data, clip.shape, budget(), max_slices=4)()
    assert np.array_equal([picture.pixels for picture in pictures], clip)
    assert {picture.max_slices for picture in pictures} == {4}


@settings(derandomize=True, deadline=None)
@given(st.characters().filter(lambda c: c not in "\r\n"), st.integers(0, 63))
def test_any_other_extra_character_is_refused(stray, position):
    data = b64(bytes(range(48)))
    with pytest.raises(RequestError):
        open_raw(data[:position] + stray + data[position:], (1, 4, 4, 3), budget())()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("AAAA AAAA", "the character ' '"),
        ("AAAAAAA", "7 characters with wrong padding"),
        ("AAAA", r"found 3 bytes of pixels; expected 6 for shape \[1, 1, 2, 3\]"),
        ("", "found 0 bytes"),
    ],
)
def test_a_refusal_gives_what_was_found(data, message):
    with pytest.raises(RequestError, match=message):
        open_raw(data, (1, 1, 2, 3), budget())()


def test_frames_share_the_memory_that_they_came_in():
    body = bytes(24)
    for picture in split_frames(body, (2, 2, 2, 3)):
        assert np.shares_memory(picture.pixels, np.frombuffer(body, np.uint8))
        assert not picture.pixels.flags.writeable


@pytest.mark.parametrize(
    ("limits", "message"),
    [({"frames": 4}, "5 frames; expected at most 4"), ({"raw_bytes": 48}, "51 bytes .* at most 48")],
)
def test_limits_are_summed_over_the_request_before_any_decoding(limits, message):
    spend = budget(**limits)
    open_raw("not base64", (2, 2, 2, 3), spend)
    open_raw("not base64", (2, 2, 2, 3), spend)
    assert spend.held_bytes == 48
    with pytest.raises(RequestError, match=message):
        open_raw("not base64", (1, 1, 1, 3), spend)


def test_an_absurd_shape_is_refused():
    with pytest.raises(RequestError, match="max-raw-mb"):
        open_raw("", (1, 10**4000, 10**4000, 3), budget())
