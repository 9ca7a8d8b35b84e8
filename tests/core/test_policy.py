"""The scheduling policy, on a made-up clock."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_core.scheduling.policy import MAX_RUNNING, SHORT_TOKENS, Policy, Task

CLIP = 9000


@pytest.fixture
def policy():
    return Policy(memory=1000, models=1)


def add(policy, unread=20, **fields):
    task = Task(**{"model": "m", "request": object(), "state_bytes": 10, "unread": unread, **fields})
    policy.waiting.append(task)
    policy.admit()
    return task


def answering(policy, **fields):
    return add(policy, reading=False, **fields)


def step(policy, seconds=1.0):
    batch = policy.next_step()
    policy.charge(seconds)
    return batch


def end(policy, task):
    policy.remove(task)
    policy.admit()


@pytest.mark.parametrize("steps_before", range(6))
@pytest.mark.parametrize("clips", [0, 1, 3])
@pytest.mark.parametrize("batches", [False, True])
def test_a_short_question_takes_the_very_next_step(policy, steps_before, clips, batches):
    for _ in range(3):
        answering(policy, can_batch=batches)
    for _ in range(clips):
        add(policy, CLIP)
    for _ in range(steps_before):
        step(policy)
    question = add(policy)
    assert step(policy) == [question]


def test_the_shortest_prompt_overtakes_and_equals_keep_their_order(policy):
    add(policy, CLIP)
    first, second, shortest = add(policy, 400), add(policy, 400), add(policy, 10)
    for expected in shortest, first, second:
        assert step(policy, 0) == [expected]
        end(policy, expected)


def test_short_prompts_of_one_model_go_together_if_they_ask_to_and_the_shortest_leads():
    policy = Policy(memory=1000, models=2)
    (
        add(policy, CLIP, batches_prompts=True),
        add(policy, 30),
        add(policy, 30, batches_prompts=True, model="other"),
    )
    frame, question = add(policy, 90, batches_prompts=True), add(policy, 10, batches_prompts=True)
    assert step(policy) == [question, frame]


def test_no_kind_of_work_starves_another(policy):
    clip, frames, question = add(policy, CLIP), add(policy, 400), add(policy, 10)
    answer = answering(policy)
    assert Counter(step(policy)[0] for _ in range(110)) == {question: 80, answer: 20, clip: 10}
    end(policy, clip)
    assert Counter(step(policy)[0] for _ in range(110))[frames] == 10


def test_long_prompts_are_read_one_at_a_time_in_order_without_waiting_for_answers(policy):
    first, second, third = (add(policy, CLIP) for _ in range(3))
    first.unread = 1
    policy.admit()
    assert policy.running == [first]
    first.reading = False
    policy.admit()
    assert (policy.running, policy.waiting) == ([first, second], [third])


def test_a_prompt_that_turns_out_to_be_cached_passes_the_long_ones(policy):
    clips = [add(policy, CLIP) for _ in range(3)]
    clips[2].unread = 12
    policy.admit()
    assert policy.waiting == [clips[1]]


def test_a_batch_is_one_models_answers_and_the_others_take_turns():
    policy = Policy(memory=1000, models=2)
    batch = [answering(policy, can_batch=True) for _ in range(3)]
    other, *alone = answering(policy, can_batch=True, model="other"), answering(policy), answering(policy)
    assert [step(policy) for _ in range(8)] == [batch, [other], alone[:1], alone[1:]] * 2


def test_memory_admits_and_only_the_reserve_lets_others_pass_a_task_that_waits(policy):
    small = [add(policy, state_bytes=100) for _ in range(7)]
    large, *later = add(policy, state_bytes=5000), *(add(policy, state_bytes=100) for _ in range(3))
    assert (policy.running, policy.waiting) == (small + later[:2], [large, later[2]])
    for task in small:
        end(policy, task)
    assert policy.running == [*later[:2], large], "one that is alone runs, however large"


@pytest.mark.parametrize(
    ("count", "choices", "size"), [(3, 1, 400), (9, 1, 220), (2, 16, 20), (3, 16, 1), (3, 1, 250)]
)
def test_long_answers_leave_room_for_a_short_question(policy, count, choices, size):
    for request in range(count):
        for _ in range(choices):
            answering(policy, request=request, state_bytes=size, unread=SHORT_TOKENS + (size == 220))
    question = add(policy, state_bytes=50)
    assert step(policy) == [question]


def test_a_model_is_not_kept_out_by_later_requests(policy):
    holder, other, later = add(policy), add(policy, model="other"), add(policy)
    end(policy, holder)
    assert (policy.running, policy.waiting) == ([other], [later])


def test_the_choices_of_one_request_leave_room_for_another(policy):
    choices = [add(policy, request="n", state_bytes=100) for _ in range(16)]
    question = add(policy, state_bytes=100)
    assert policy.running == [*choices[:5], question]


def test_a_model_being_prepared_holds_up_nobody(policy):
    unprepared = add(policy, CLIP, model="other", prepared=False)
    clip = add(policy, CLIP)
    assert (policy.running, policy.waiting) == ([clip], [unprepared])


arrivals = st.tuples(
    st.sampled_from("ab"), st.integers(0, 3), st.sampled_from([1, 200, 300, 2000]), st.integers(1, 2000)
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(arrivals | st.none(), max_size=60), st.randoms(use_true_random=True))
def test_any_mix_keeps_the_bounds_and_ends(happenings, rng):
    policy, tokens_left = Policy(memory=1000, models=1), {}

    def advance():
        running = policy.running
        assert sum(task.state_bytes for task in running if task.state_bytes < 2000) <= 1000
        assert len(running) <= MAX_RUNNING and len({task.model for task in running}) == 1
        assert sum(task.unread > SHORT_TOKENS for task in running) <= 1
        for task in step(policy, rng.random()):
            task.unread = max(0, task.unread - 256)
            task.reading = task.unread > 0
            tokens_left[task] -= not task.reading
            if not tokens_left[task]:
                policy.remove(task)
        policy.admit()

    for arrival in happenings:
        if arrival:
            model, request, size, unread = arrival
            task = add(
                policy,
                unread,
                model=model,
                request=(model, request),
                state_bytes=size,
                can_batch=model == "a",
            )
            tokens_left[task] = rng.randint(1, 9)
        elif everyone := policy.running + policy.waiting:
            end(policy, rng.choice(everyone))
        if policy.running:
            advance()
    for _ in range(17 * len(happenings)):
        if policy.running:
            advance()
    assert not policy.running and not policy.waiting
