"""What counts as changed, and which frames become key frames."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_plugins.base import Picture
from flm_plugins.base.change import changed_cells, changes, sketch, with_key_frames
from tests.support.cameras import planted, scene, shot, walk

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)
scenes = st.sampled_from(["coffee", "rocket", "camera", "text"]).map(scene)


def found(before, after, top, left, height, width):
    """The share of that box which counts as changed."""
    mask = changes(sketch(before, (168, 299)), sketch(after, (168, 299)))
    return mask[top * 3 // 4 : (top + height) * 3 // 4, left * 3 // 4 : (left + width) * 3 // 4].mean()


def keys_of(frames, key=None):
    pictures = [Picture(frame, time=second) for second, frame in enumerate(frames)]
    chosen = with_key_frames(pictures, None if key is None else Picture(key))
    return [(frame.key_frame or frame).time for frame in chosen]


@seeded
@given(scenes, st.sampled_from([1, 0.15]), st.integers(0, 12), st.sampled_from([None, 60, 90]))
def test_noise_and_compression_do_not_count(pixels, light, noise, quality):
    before, after = (sketch(shot(pixels * light, noise, seed, quality)) for seed in (0, 1))
    assert changed_cells(before, after).mean() < 0.02


@seeded
@given(scenes, st.integers(0, 212), st.integers(0, 394))
def test_a_figure_12_pixels_tall_counts(pixels, top, left):
    box = top, left, 12, 4
    after = shot(planted(pixels, *box, contrast=40), 3, 1, 75)
    assert found(shot(pixels, 3, 0, 75), after, *box) > 0.3


@seeded
@given(scenes, st.integers(0, 174), st.integers(0, 380))
def test_a_dim_figure_in_a_noisy_night_counts(pixels, top, left):
    night, box = pixels * 0.15 + 10, (top, left, 50, 18)
    assert found(shot(night, 8, 0), shot(planted(night, *box, contrast=12), 8, 1), *box) > 0.3


def test_a_faint_texture_counts_beside_a_change_and_not_alone():
    night = np.full((224, 224, 3), 30.0)
    textured = night.copy()
    textured[112:126, 98:112] += 7 * (-1) ** np.indices((14, 14, 1)).sum(axis=0)
    before = sketch(shot(night, 4, 0))
    assert not changed_cells(before, sketch(shot(textured, 4, 1))).any()
    cells = changed_cells(before, sketch(shot(planted(textured, 115, 115, 8, 8), 4, 1)))
    assert np.argwhere(cells).tolist() == [[8, 7], [8, 8]]


def test_a_lamp_counts_and_so_does_its_light():
    night = scene() * 0.2
    assert found(shot(night, 5, 0), shot(planted(night, 50, 50, 3, 3, 200), 5, 1), 50, 50, 3, 3) == 1
    assert changed_cells(sketch(shot(night, 5, 0)), sketch(shot(night * 1.8, 5, 1))).mean() > 0.6


def test_a_change_of_colour_alone_counts():
    red, green = (np.full((224, 398, 3), colour, np.uint8) for colour in ((200, 60, 60), (40, 141, 60)))
    assert changed_cells(sketch(red), sketch(green)).all()


def test_one_key_frame_serves_a_fixed_camera():
    assert keys_of(walk(6)) == [0] * 6
    assert keys_of(walk(3), key=scene()) == [None] * 3


def test_a_cut_a_pan_and_a_new_size_each_take_a_key_frame():
    assert keys_of([*walk(2), *walk(2, "rocket")]) == [0, 0, 2, 2]
    assert keys_of([scene(), np.roll(scene(), 12, axis=1)]) == [0, 1]
    assert keys_of([scene(), scene(width=396)]) == [0, 1]
    assert keys_of(walk(2), key=scene("rocket")) == [0, 0]


def test_a_scene_that_has_settled_takes_a_key_frame():
    parked = planted(scene(), 100, 100, 40, 90)
    assert keys_of([shot(pixels, seed=i) for i, pixels in enumerate([scene(), *[parked] * 3])]) == [
        0,
        0,
        2,
        2,
    ]


def test_a_single_frame_that_has_drifted_far_takes_over_from_the_named_key_frame():
    assert keys_of([planted(scene(), 0, 0, 224, 180)], key=scene()) == [0]
    assert keys_of(walk(1), key=scene()) == [None]


@seeded
@given(st.lists(st.integers(0, 5), min_size=2, max_size=7), st.data())
def test_a_window_that_names_its_first_key_frame_chooses_as_before(story, data):
    states = [scene(), *walk(3), *walk(2, "rocket")]
    frames = [shot(states[state], seed=seed) for seed, state in enumerate(story)]
    whole, start = keys_of(frames), data.draw(st.integers(1, len(frames) - 1))
    moved = keys_of(frames[start:], frames[whole[start]])
    assert [whole[start] if key is None else key + start for key in moved] == whole[start:]


@pytest.mark.parametrize("size", [(1, 1), (1, 4000), (4000, 1), (3, 5), (2160, 3840)])
def test_any_size_can_be_compared(size):
    black, white = (np.full((*size, 3), level, np.uint8) for level in (0, 255))
    assert keys_of([black, black + 1, white]) == [0, 0, 2]
