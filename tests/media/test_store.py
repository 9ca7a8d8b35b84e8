import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from flm_core.media import FrameStore, split_frames
from flm_plugins.base import RequestError

from .samples import budget

ROOM_FOR_THREE = 100_000


def frames(*levels, side=100):
    pixels = b"".join(bytes([level]) * (side * side * 3) for level in levels)
    return split_frames(pixels, (len(levels), side, side, 3))


def levels(store, ids):
    return [picture.pixels[0, 0, 0] for picture in store.open(ids, budget())()]


def test_ids_stand_for_their_frames_in_any_order():
    store = FrameStore(ROOM_FOR_THREE)
    one, two = store.put(frames(1, 2))
    assert levels(store, [two, one, two]) == [2, 1, 2]


def test_a_still_scene_is_held_once_and_another_shape_is_another_frame():
    store = FrameStore(ROOM_FOR_THREE)
    [still] = set(store.put(frames(*[7] * 50)))
    assert store.put(split_frames(bytes([7]) * 30_000, (1, 50, 200, 3))) != [still]


def test_requests_do_not_share_picture_objects():
    store = FrameStore(ROOM_FOR_THREE)
    ids = store.put(frames(1))
    [first] = store.open(ids, budget(), max_slices=9)()
    first.origin = "messages[0].content[0]"
    [second] = store.open(ids, budget())()
    assert (first.max_slices, second.max_slices, second.origin) == (9, 1, "")


def test_the_least_recently_used_go_and_are_listed():
    store = FrameStore(ROOM_FOR_THREE)
    one, two, three = store.put(frames(1, 2, 3))
    levels(store, [one])
    store.put(frames(4, 5))
    with pytest.raises(RequestError) as caught:
        store.open([one, two, three], budget())
    assert [name in str(caught.value) for name in (one, two, three)] == [False, True, True]


def test_a_push_that_cannot_fit_evicts_nothing():
    store = FrameStore(ROOM_FOR_THREE)
    ids = store.put(frames(9))
    with pytest.raises(RequestError, match="expected at most the 100000"):
        store.put(frames(1, 2, 3, 4))
    assert levels(store, ids) == [9]


def test_the_limits_of_raw_frames_apply():
    store = FrameStore(ROOM_FOR_THREE)
    with pytest.raises(RequestError, match="has 9 frames; expected at most 2"):
        store.open(store.put(frames(1)) * 9, budget(frames=2))


@pytest.mark.parametrize(("side", "repeats", "pushes"), [(100, 20, 50), (1, 1, 6000)])
def test_the_bound_is_on_memory_really_held(side, repeats, pushes):
    store, rng = FrameStore(1 << 20), np.random.default_rng(0)
    tracemalloc.start()
    for _ in range(pushes):
        store.put(split_frames(rng.bytes(side * side * 3) * repeats, (repeats, side, side, 3)))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert store.held_bytes <= 1 << 20
    assert held < 1.1 * (1 << 20)


def test_threads_may_push_and_read_at_once():
    store = FrameStore(1 << 20)

    def push_and_read(number):
        return levels(store, store.put(frames(number % 256, side=4)))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(push_and_read, range(1000))) == [[number % 256] for number in range(1000)]
