"""Stacked frames: which are taken, how they are laid in a grid, and what they cost."""

import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flm_core.media import Timing, limits, open_stacked
from flm_core.media.stacking import grid_shape, stack
from flm_plugins.base import MAX_STACK_FRAMES, Picture, RequestError

from .samples import budget, number_of, numbered, open_clip, video

sizes = st.tuples(st.integers(1, 40), st.integers(1, 40))
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def noise(count, size):
    return np.random.default_rng(0).integers(1, 256, (count, *size, 3), np.uint8)


def footage(frames):
    return Timing().video(list(map(Picture, frames)))


def taken(clip, **selection):
    return [number_of(frame.pixels) for frame in open_clip(clip, **selection)().video.frames]


@seeded
@given(st.integers(1, 20), st.integers(2, MAX_STACK_FRAMES), sizes)
def test_every_frame_is_shown_once_in_order_between_black_lines(count, run, size):
    frames, (height, width), found = noise(count, size), size, []
    shown = stack(footage(frames), run).video.frames
    assert [each.time for each in shown] == [index for index in range(count) if index % run < 2]
    for each in shown:
        corners = range(0, each.size[0], height + 6), range(0, each.size[1], width + 6)
        found += [each.pixels[y : y + height, x : x + width] for y in corners[0] for x in corners[1]]
        assert not np.shares_memory(each.pixels, frames)
    assert np.array_equal(found, frames)
    assert sum(np.count_nonzero(each.pixels) for each in shown) == frames.size


def test_a_grid_is_as_square_as_it_can_be_up_to_four_frames():
    assert [grid_shape(count, (224, 398)) for count in range(1, 6)] == [
        (1, 1),
        (2, 1),
        (3, 1),
        (2, 2),
        (1, 5),
    ]
    assert [grid_shape(count, (398, 224)) for count in (2, 3)] == [(1, 2), (1, 3)]


def test_frames_of_another_size_take_that_of_the_first_in_their_grid():
    frames = [np.full((side, side, 3), side, np.uint8) for side in (10, 20, 40)]
    _, grid = stack(footage(frames), 3).video.frames
    assert grid.size == (46, 20) and (grid.pixels[26:] == 40).all()


def test_frames_that_stand_alone_keep_their_key_frames_and_grids_have_none():
    frames = np.stack(numbered(1) * 6)
    frames[3:, :4, :4] = 255
    assert stack(footage(frames), 3).key_frames() == [0, 1, 0, 3]


def test_the_copies_are_paid_for_first_and_the_lines_as_they_are_drawn(monkeypatch):
    spend = budget()
    decode = open_stacked(lambda: footage(noise(3, (1, 100))), 3, 300, spend)
    assert spend.held_bytes == 900
    assert sum(frame.pixels.nbytes for frame in decode().video.frames) == spend.held_bytes > 900
    monkeypatch.setattr(limits, "MAX_REQUEST_PIXELS", 400)
    with pytest.raises(RequestError, match="expected at most 400"):
        open_stacked(lambda: footage(noise(3, (1, 100))), 3, 300, budget())()


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, [0, 3, 6, 10, 13, 16, 20, 23]),
        ({"start": 1, "end": 2}, [10, 13, 16]),
        ({"fps": 0.5}, [0, 6, 13, 20]),
        ({"max_frames": 2}, [0, 4, 8, 12, 16, 20]),
        ({"spend": budget(frames=7)}, [0, 4, 8, 12, 16, 20]),
    ],
)
def test_a_file_gives_a_run_a_second_or_as_many_runs_as_fit(selection, expected):
    assert taken(video(numbered(25)), stack_frames=3, **selection) == expected


def test_every_frame_of_a_run_counts_against_the_limit():
    with pytest.raises(RequestError, match="has 8 frames; expected at most 7"):
        open_clip(video(numbered(25)), budget(frames=7), fps=1, stack_frames=3)


@pytest.fixture(scope="module")
def theirs():
    from tests.oracle.reference import VideoProcessor

    return VideoProcessor()


@pytest.mark.full
@seeded
@given(st.integers(1, 5) | st.integers(1, MAX_STACK_FRAMES - 1), sizes)
@example(2, (2, 6))
@example(3, (4, 8))
def test_a_grid_is_that_of_transformers(theirs, count, size):
    import torch

    frames = noise(count + 1, size)
    (expected,) = theirs.concat_frames_as_image(torch.from_numpy(frames[1:]).permute(0, 3, 1, 2))
    _, grid = stack(footage(frames), count + 1).video.frames
    assert np.array_equal(grid.pixels, expected.permute(1, 2, 0))


@pytest.mark.full
@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize(("count", "rate"), [(1, 10), (7, 2), (64, 10), (80, 30), (100, 24), (130, 25)])
def test_the_frames_taken_are_those_of_transformers(theirs, container, count, rate):
    from tests.oracle.reference import metadata_of

    clip = video(numbered(count), container, rate=rate)
    for run in (2, 3, 5):
        # Rounding makes transformers take frame 114 for 4.6 s at 25 a second, when 115 has just come on.
        metadata = metadata_of(count, math.nextafter(rate, math.inf))
        assert taken(clip, stack_frames=run) == sorted(theirs.sample_frames(metadata, stack_frames=run))
