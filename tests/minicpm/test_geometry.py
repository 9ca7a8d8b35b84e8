"""Slicing, token ids and positions, for pictures of any shape."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flm_plugins.base import MAX_SLICES, Picture
from flm_plugins.minicpm_v47.slicing import plan_slicing
from tests.oracle.cases import ask, assistant, user

SCALE, CELL = 448, 56
limits = st.integers(1, MAX_SLICES)


def sizes(longest):
    side = st.integers(1, longest) | st.sampled_from([28, 84, 224, 447, 448, 449, 896])
    return st.tuples(side, side)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


@seeded(300)
@given(sizes(8000), limits)
def test_views_are_whole_cells_and_within_the_limit(size, limit):
    plan = plan_slicing(size, limit, SCALE, CELL)
    slices = plan.grid[0] * plan.grid[1]
    assert slices == 0 or 2 <= slices <= limit
    assert bool(slices) == (limit > 1 and size[0] * size[1] > SCALE**2)
    for side in plan.overview + (plan.slice if slices else ()):
        assert side >= CELL and side % CELL == 0


@pytest.fixture(scope="module")
def oracle(small):
    from tests.oracle.reference import Oracle

    return Oracle(small)


@pytest.mark.full
@seeded(1500)
@given(sizes(8000), limits)
def test_slicing_is_that_of_transformers(oracle, size, limit):
    theirs = oracle.processor.image_processor
    grid = theirs.get_sliced_grid(size, limit, SCALE)
    plan = plan_slicing(size, limit, SCALE, CELL)
    assert plan.grid == tuple(grid or (0, 0))
    assert plan.overview == theirs.find_best_resize(size, SCALE, 14, "16x", allow_upscale=not grid)
    if grid:
        whole = theirs.get_refine_size(size, grid, SCALE, 14, "16x", allow_upscale=True)
        assert plan.slice == (whole[0] // grid[0], whole[1] // grid[1])


ordinary = sizes(1500).filter(lambda size: max(size) < 40 * min(size))
turns = st.lists(ordinary | st.sampled_from(["a", "", "\n", "\n\nb", " "]), min_size=1, max_size=4)


@pytest.mark.full
@seeded(40)
@given(st.lists(turns, min_size=1, max_size=2), limits)
@example([[(1080, 1920), "", (3000, 500), "\n", (1, 1)]], 9)
def test_ids_and_positions_are_those_of_transformers(oracle, fp32, conversation, limit):
    messages = []
    for turn in conversation:
        parts = [p if isinstance(p, str) else Picture(np.zeros((*p, 3), np.uint8), limit) for p in turn]
        messages += [user(*parts), assistant("Yes.")]
    request = ask(*messages[:-1])
    inputs = oracle.inputs(request)
    prompt = fp32.instance().planner.prompt(request)
    assert prompt.ids == inputs["input_ids"][0].tolist()
    assert prompt.positions.T.tolist() == oracle.positions(inputs).tolist()
