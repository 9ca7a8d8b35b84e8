import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_plugins.base.runtime.engine.prompt import LONGEST_CHUNK, assemble
from flm_plugins.base.runtime.graphs.layers.siglip import patch_order
from flm_plugins.base.runtime.graphs.quantisation.rounding import hadamard, random_rotation

seeded = settings(derandomize=True, deadline=None, max_examples=50)
HEADER = [1, 2]
texts = st.lists(st.sampled_from([HEADER, [1], [3] * 7, [4] * 300]), max_size=8).map(
    lambda runs: [token for run in runs for token in run]
)


@seeded
@given(st.integers(1, 6), st.integers(1, 6))
def test_each_merge_joins_neighbours_in_reading_order(rows, columns):
    y, x = np.divmod(
        patch_order(4 * rows, 4 * columns, (2, 2)).reshape(rows, columns, 2, 2, 2, 2), 4 * columns
    )
    row, column, outer_y, outer_x, inner_y, inner_x = np.indices(y.shape)
    assert (y == 4 * row + 2 * outer_y + inner_y).all()
    assert (x == 4 * column + 2 * outer_x + inner_x).all()


@seeded
@given(st.integers(2, 100), st.integers(0, 7))
def test_rotations_are_orthogonal(width, power):
    for rotation in (random_rotation(width), hadamard(2**power)):
        np.testing.assert_allclose(rotation @ rotation.T, np.eye(len(rotation)), atol=1e-5)


@seeded
@given(texts, texts)
def test_what_follows_moves_no_earlier_cut(start, rest):
    short, long = (assemble([[9, *ids]], None, None, HEADER, [2]) for ids in (start, start + rest))
    assert long.keys[: len(short.keys) - 1] == short.keys[:-1]
    assert set(short.snapshot_at) <= {chunk.stop for chunk in long.chunks}
    assert [chunk.start for chunk in long.chunks] == [0] + [chunk.stop for chunk in long.chunks[:-1]]
    assert all(0 < chunk.stop - chunk.start <= LONGEST_CHUNK for chunk in long.chunks)
    assert long.chunks[-1].stop == len(long.ids)
