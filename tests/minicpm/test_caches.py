"""An answer depends on its request alone: not on the caches, nor on what else is running."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_plugins.base import Message, Picture, Progress
from tests.oracle.cases import ask, assistant, picture, user
from tests.oracle.compare import NO_CACHES, load_model, tokens_of

A, B, C = map(picture, range(3))
LARGE = picture(3, 400, 600, max_slices=9)
LONG = " ".join(map(str, range(120)))
CONVERSATIONS = [
    [user(A, B, "Who?")],
    [user(A, B, "Where?")],
    [user(A, B, "Who?"), assistant("Two men."), user("Why?")],
    [user(A, B, "Who?"), assistant("Nobody."), user(C)],
    [user(A, B, C, "Who?")],
    [user(B, C, "Who?")],
    [user(A, A, A)],
    [user(A, B, LONG)],
    [user("Look:", A, B)],
    [user(LARGE, "Who?")],
    [user(Picture(LARGE.pixels), "Who?")],
    [user(LONG)],
]
SIZES = {"default": {}, "tiny": {"view_cache_bytes": 80_000, "prefix_cache_bytes": 700_000}, "off": NO_CACHES}


def request(index, thinking=False):
    return ask(*CONVERSATIONS[index], thinking=thinking, max_tokens=3, top_logprobs=3)


@pytest.fixture(scope="module", params=["fp32", "int8"])
def precision(request):
    return request.param


@pytest.fixture(scope="module")
def alone(small, store, precision):
    model = load_model(small, store, precision, **NO_CACHES)
    return cache(lambda *key: tokens_of(model.generate(request(*key))))


@pytest.fixture
def fresh(small, store, precision):
    return load_model(small, store, precision)


# (conversation, thinking, the step after which the client hangs up)
jobs = st.tuples(st.integers(0, len(CONVERSATIONS) - 1), st.booleans(), st.none() | st.integers(1, 8))


@pytest.mark.parametrize("size", SIZES)
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(jobs, min_size=1, max_size=3), min_size=3, max_size=4), st.randoms(use_true_random=True)
)
def test_any_sequence_of_requests(small, store, precision, alone, size, bursts, rng):
    model = load_model(small, store, precision, **SIZES[size])
    for burst in bursts:
        running = [(job, model.generate(request(*job[:2])), []) for job in burst]
        while running:
            index = rng.randrange(len(running))
            (*key, patience), steps, events = running[index]
            events.append(next(steps, None))
            if events[-1] is None:
                assert tokens_of(events) == alone(*key)
            if events[-1] is None or len(events) == patience:
                steps.close()
                del running[index]
        held = model.status()["caches"]
        assert held["views"]["bytes"] <= model.options.view_cache_bytes
        assert held["prefixes"]["bytes"] <= model.options.prefix_cache_bytes


def work(model, *messages):
    """The last progress event."""
    return [event for event in model.generate(ask(*messages, max_tokens=1)) if isinstance(event, Progress)][
        -1
    ]


def test_two_questions_interleaved_on_one_cached_clip(fresh, alone):
    clip = work(fresh, user(A, B, "What?"))
    first, second = zip(
        *zip(fresh.generate(request(0)), fresh.generate(request(1)), strict=True), strict=True
    )
    assert first[0].cached == second[0].cached > clip.total - 20
    assert (tokens_of(first), tokens_of(second)) == (alone(0, False), alone(1, False))


def test_one_changed_pixel_is_a_miss(fresh):
    changed = B.pixels.copy()
    changed[-1, -1, -1] ^= 1
    assert work(fresh, user(A, B)).views_encoded == 2
    assert work(fresh, user(A, Picture(B.pixels.copy()))).views_encoded == 0
    progress = work(fresh, user(A, Picture(changed)))
    assert progress.views_encoded == 1
    assert progress.cached < progress.total / 2


def test_the_same_bytes_in_another_shape_are_a_miss(fresh):
    work(fresh, user(A))
    assert work(fresh, user(Picture(A.pixels.reshape(398, 224, 3)))).views_encoded == 1


def test_a_moved_window_encodes_only_its_new_frames(fresh):
    work(fresh, user(A, B))
    assert work(fresh, user(B, C)).views_encoded == 1


def test_identical_frames_are_encoded_once(fresh):
    assert work(fresh, user(*(Picture(A.pixels.copy()) for _ in range(5)))).views_encoded == 1


def test_a_next_turn_resumes_at_the_last_answer_despite_other_requests(fresh):
    first = work(fresh, *CONVERSATIONS[0])
    for text in ("A title?", "Tags?", LONG):
        work(fresh, user(text))
    assert work(fresh, *CONVERSATIONS[2]).cached == first.total


def test_a_cancelled_request_leaves_its_work(fresh, alone):
    steps = fresh.generate(request(4))
    reached = next(event.processed for event in steps if event.processed > 100)
    steps.close()
    events = list(fresh.generate(request(4)))
    assert events[0].cached == reached
    assert tokens_of(events) == alone(4, False)


def test_under_pressure_a_clips_snapshot_outlasts_its_questions(small, store, precision, fresh):
    clip = work(fresh, user(A, B, "Who?")).total
    both = fresh.status()["caches"]["prefixes"]["bytes"]
    for room in both - 1, both + 1000:
        model = load_model(small, store, precision, prefix_cache_bytes=room)
        work(model, user(A, B, "Who?"))
        for question in "Where?", "What is going on?", "Why?":
            assert work(model, user(A, B, question)).cached > clip - 20


def test_a_clip_that_grows_frame_by_frame_keeps_resuming_in_a_full_cache(small, store, precision, fresh):
    work(fresh, user(*[A] * 8))
    model = load_model(
        small, store, precision, prefix_cache_bytes=2 * fresh.status()["caches"]["prefixes"]["bytes"]
    )
    fresh_tokens = [(done := work(model, user(*[A] * count))).total - done.cached for count in range(1, 9)]
    assert max(fresh_tokens) < 100


@pytest.mark.parametrize("pictures", [(), (A,)])
def test_a_long_system_prompt_is_read_once(fresh, pictures):
    system = Message("system", (LONG,))
    work(fresh, system, user("Hello."))
    assert work(fresh, system, user("Something else?", *pictures)).cached > len(LONG)
