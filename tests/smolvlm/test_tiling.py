import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from flm_plugins.smolvlm.tiling import Tiling

PUBLISHED = Tiling(tile=512, longest_edge=2048)
sides = st.integers(1, 20_000)


@pytest.mark.parametrize(
    ("size", "grid"),
    [((1080, 1920), (3, 4)), ((1920, 1080), (4, 3)), ((1, 1), (4, 4)), ((1, 200_000), (1, 4))],
)
def test_grids(size, grid):
    assert PUBLISHED.grid(size, 9) == grid
    assert PUBLISHED.grid(size, 1) == (0, 0)


@pytest.mark.parametrize(
    ("size", "grid"),
    [
        ((1, 1), (0, 0)),
        ((480, 640), (0, 0)),
        ((768, 1024), (2, 2)),
        ((1080, 1920), (3, 4)),
        ((4000, 6000), (3, 4)),
    ],
)
def test_a_picture_gets_about_as_many_tiles_as_it_fills(size, grid):
    assert PUBLISHED.for_size(size).grid(size, 9) == grid


@settings(derandomize=True, deadline=None)
@given(sides, sides)
def test_the_longer_side_has_four_tiles_and_the_shorter_its_share(height, width):
    rows, columns = PUBLISHED.grid((height, width), 9)
    long, short = (columns, rows) if width >= height else (rows, columns)
    assert long == 4
    assert short >= 1
    assert -0.01 < short - 4 * min(height, width) / max(height, width) < 1.01


@pytest.mark.full
@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 400), st.integers(1, 400), st.sampled_from([1, 9]), st.sampled_from([32, 100, 128]))
def test_views_equal_those_of_transformers(height, width, max_slices, longest_edge):
    from transformers import Idefics3ImageProcessorPil

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    expected = Idefics3ImageProcessorPil(
        size={"longest_edge": longest_edge},
        max_image_size={"longest_edge": 32},
        do_image_splitting=max_slices > 1,
        do_rescale=False,
        do_normalize=False,
    )([[image]], return_row_col_info=True, input_data_format="channels_first")
    tiling = Tiling(32, longest_edge)
    assert tiling.grid((height, width), max_slices) == (expected["rows"][0][0], expected["cols"][0][0])
    views = np.stack(tiling.views(image, max_slices)).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(views, expected["pixel_values"][0])
