"""Slicing, token ids and positions, for pictures of any shape."""

from itertools import product

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flm_plugins.base import MAX_DOCUMENT_SLICES, Picture
from flm_plugins.minicpm_v47.layout import spread
from flm_plugins.minicpm_v47.slicing import plan_slicing
from tests.oracle.cases import ask, assistant, user

SCALE, CELLS = 448, {"16x": 56, "4x": 28}
limits, modes = st.integers(1, MAX_DOCUMENT_SLICES), st.sampled_from(list(CELLS))


def sizes(longest):
    side = st.integers(1, longest) | st.sampled_from([28, 84, 224, 447, 448, 449, 896])
    return st.tuples(side, side)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


@seeded(300)
@given(sizes(8000), limits, st.sampled_from(list(CELLS.values())))
def test_views_are_whole_cells_and_within_the_limit(size, limit, cell):
    plan = plan_slicing(size, limit, SCALE, cell)
    slices = plan.grid[0] * plan.grid[1]
    assert slices == 0 or 2 <= slices <= limit
    assert bool(slices) == (limit > 1 and size[0] * size[1] > SCALE**2)
    for side in plan.overview + (plan.slice if slices else ()):
        assert side >= cell and side % cell == 0


@seeded(100)
@given(st.integers(2, 150), st.integers(1, 1000))
def test_an_overview_is_stretched_evenly_from_edge_to_edge(count, span):
    places = spread(count, span)
    assert (places[0], places[-1]) == (0, span - 1)
    assert np.abs(places - np.linspace(0, span - 1, count)).max() < 0.501


@pytest.mark.full
def test_places_that_fall_halfway_round_as_in_torch():
    import torch

    for count, span in product(range(1, 70), range(1, 300)):
        assert spread(count, span).tolist() == torch.linspace(0, span - 1, count).round().tolist()


@pytest.fixture(scope="module")
def oracle(small):
    from tests.oracle.reference import Oracle

    return Oracle(small)


@pytest.mark.full
@seeded(1500)
@given(sizes(8000), limits, modes)
def test_slicing_is_that_of_transformers(oracle, size, limit, mode):
    theirs = oracle.processor.image_processor
    grid = theirs.get_sliced_grid(size, limit, SCALE)
    plan = plan_slicing(size, limit, SCALE, CELLS[mode])
    assert plan.grid == tuple(grid or (0, 0))
    assert plan.overview == theirs.find_best_resize(size, SCALE, 14, mode, allow_upscale=not grid)
    if grid:
        whole = theirs.get_refine_size(size, grid, SCALE, 14, mode, allow_upscale=True)
        assert plan.slice == (whole[0] // grid[0], whole[1] // grid[1])


ordinary = sizes(1500).filter(lambda size: max(size) < 40 * min(size))
turns = st.lists(ordinary | st.sampled_from(["a", "", "\n", "\n\nb", " "]), min_size=1, max_size=4)


@pytest.mark.full
@seeded(40)
@given(st.lists(turns, min_size=1, max_size=2), limits, modes)
@example([[(1080, 1920), "", (3000, 500), "\n", (1, 1)]], 9, "16x")
@example([[(2339, 1654)]], 36, "4x")
def test_ids_and_positions_are_those_of_transformers(oracle, fp32, conversation, limit, mode):
    messages = []
    for turn in conversation:
        parts = [
            p if isinstance(p, str) else Picture(np.zeros((*p, 3), np.uint8), limit, downsample_mode=mode)
            for p in turn
        ]
        messages += [user(*parts), assistant("Yes.")]
    request = ask(*messages[:-1])
    inputs = oracle.inputs(request)
    prompt = fp32.instance().planner.prompt(request)
    assert prompt.ids == inputs["input_ids"][0].tolist()
    assert prompt.positions.T.tolist() == oracle.positions(inputs, mode).tolist()
