import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_plugins.base import PENALTY_FIELDS, Sampling
from flm_plugins.base.runtime.text.sampling import Sampler, largest

LOGITS = np.log(np.array([0.1, 0.4, 0.2, 0.3], np.float32))


def draws(count, logits=LOGITS, prompt=(), **fields):
    sampler = Sampler(Sampling(**{"seed": 0, **fields}), Sampling(), prompt)
    return [sampler.sample(logits) for _ in range(count)]


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 9000), st.integers(0, 2500), st.integers(0, 3), st.sampled_from([0, 0.5, 0.999]))
def test_largest_equals_a_full_sort(size, count, digits, masked):
    random = np.random.default_rng(size)
    logits = random.standard_normal(size, np.float32).round(digits)
    logits[random.random(size) < masked] = -np.inf
    order = np.argsort(-logits, kind="stable")[:count]
    np.testing.assert_array_equal(largest(logits, count), order[np.isfinite(logits[order])])


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_k": 3}, [0, 4, 2, 3]),
        ({"top_k": 10**9}, [1, 4, 2, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
        ({"min_p": 0.6}, [0, 4, 0, 3]),
        ({"logit_bias": {1: -100, 0: np.log(5)}}, [5, 0, 2, 3]),
    ],
)
def test_frequencies(fields, weights):
    expected = np.array(weights) / sum(weights)
    found = np.bincount(draws(2000, **fields), minlength=4) / 2000
    np.testing.assert_allclose(found, expected, atol=0.035)
    assert not found[expected == 0].any()


def test_a_wide_nucleus_is_not_cut_short():
    assert 1900 < max(draws(200, np.zeros(4000, np.float32), top_p=0.5)) <= 2000


def test_penalties():
    logits = np.array([3, 2.5, 1.2, -1], np.float32)
    logits.flags.writeable = False
    assert draws(4, logits, temperature=0, presence_penalty=1) == [0, 1, 0, 0]
    assert draws(5, logits, temperature=0, frequency_penalty=1) == [0, 1, 0, 1, 2]
    # Only the repetition penalty counts the prompt.
    assert draws(1, logits, [0], temperature=0, presence_penalty=1) == [0]
    assert draws(3, logits, [0], temperature=0, repetition_penalty=3) == [1, 2, 0]
    assert draws(1, logits, [2], temperature=0, repetition_penalty=1e-320) == [2]


@pytest.mark.parametrize(
    "penalty", [{"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 3}]
)
@pytest.mark.parametrize(("window", "expected"), [(0, [0, 0, 0, 0]), (1, [0, 1, 0, 1]), (2, [0, 1, 2, 0])])
def test_penalties_forget_what_leaves_the_window(penalty, window, expected):
    logits = np.array([3, 2.5, 1.2, -1], np.float32)
    assert draws(4, logits, [0], temperature=0, repeat_last_n=window, **penalty) == expected


def test_a_models_penalties_hold_in_free_text_and_a_requests_everywhere():
    logits, defaults = np.array([3, 2.5, 1.2], np.float32), Sampling(presence_penalty=2, repeat_last_n=1)

    def answer(allowed, **named):
        unset = tuple(name for name in PENALTY_FIELDS if name not in named)
        sampler = Sampler(Sampling(temperature=0, unset=unset, **named), defaults, ())
        return [sampler.sample(logits, allowed) for _ in range(4)]

    assert answer(None) == answer(None, frequency_penalty=0) == [0, 1, 0, 1]
    assert answer(None, repeat_last_n=2) == [0, 1, 2, 0]
    assert answer(None, presence_penalty=0) == answer(np.arange(3)) == [0, 0, 0, 0]
    assert answer(np.arange(3), presence_penalty=2) == [0, 1, 2, 0]


def test_seeds():
    assert draws(30, seed=-5) == draws(30, seed=-5) != draws(30, seed=10**30)
    assert draws(60, seed=None) != draws(60, seed=None)


def test_the_request_overrides_the_models_defaults():
    def seen(asked):
        sampler = Sampler(asked, Sampling(top_k=1), ())
        return {sampler.sample(LOGITS) for _ in range(200)}

    assert seen(Sampling(seed=0)) == {1}
    assert seen(Sampling(seed=0, top_k=0)) == {0, 1, 2, 3}


def test_broken_logits_are_an_error_and_not_an_answer():
    with pytest.raises(FloatingPointError):
        draws(1, np.array([0, np.nan], np.float32))
