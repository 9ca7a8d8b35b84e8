"""The graphs for accelerators and for old runtimes compute what the plain ones do."""

import importlib

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_plugins.base.runtime.architecture import in_line
from flm_plugins.base.runtime.devices.accelerator import Accelerator
from flm_plugins.base.runtime.devices.padded_tower import FIRST_BUCKET, bucket_for
from flm_plugins.base.runtime.devices.targets import Target
from flm_plugins.base.runtime.graphs.recipe import Recipe
from flm_plugins.base.runtime.parts import EXACT
from flm_plugins.base.runtime.sealed_memory import open_memory
from flm_plugins.minicpm_v47.slicing import plan_slicing
from tests.devices.stand_in import GPU, NPU
from tests.oracle.compare import open_model
from tools.random_checkpoint import write_small


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    model = open_model(write_small(tmp_path_factory.mktemp("small")), tmp_path_factory.mktemp("store"))
    return model.instance().parts(lambda *_: None)


@pytest.mark.parametrize("provider", [NPU, GPU], ids=["opset 17", "opset 20"])
def test_padding_changes_embeddings_by_rounding_only(parts, provider):
    rng = np.random.default_rng(0)
    # Nearly all padding, a video frame, no padding, and the second bucket.
    sizes = (56, 56), (336, 616), (448, 504), (168, 1456)
    views = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    found = Accelerator(parts, Target(provider, {})).tower().encode(views)
    for padded, plain in zip(found, parts.tower(EXACT).encode(views), strict=True):
        np.testing.assert_allclose(padded, plain, atol=5e-5, strict=True)


@pytest.mark.parametrize("scheme", ["static-17", "static-20"])
def test_the_static_graph_has_only_what_npu_compilers_take(parts, scheme):
    graph = ir.load(parts.convert("tower", Recipe(scheme))).graph
    assert graph.opset_imports == {"": int(scheme[-2:])}
    assert not {node.op_type for node in graph} & {"Shape", "Range", "If", "Loop", "Scan", "Cast"}
    assert max(node.inputs[1].const_value.size for node in graph if node.op_type == "Reshape") <= 5
    assert {str(size) for x in graph.inputs for size in x.shape if not isinstance(size, int)} == {"patches"}


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 100_000))
def test_a_view_gets_the_smallest_bucket_that_holds_it(patches):
    bucket = bucket_for(patches)
    assert patches <= bucket and bucket % FIRST_BUCKET == 0
    assert bucket == FIRST_BUCKET or bucket // 2 < patches


def test_the_first_bucket_holds_every_ordinary_frame():
    shapes = [(300, long) for long in range(300, 1801)]
    views = [plan_slicing(size, 1, 448, 56).overview for shape in shapes for size in (shape, shape[::-1])]
    assert max(height * width for height, width in views) // 14**2 <= FIRST_BUCKET


def test_the_delta_rule_in_standard_operators_equals_the_fused_one(parts, monkeypatch):
    fused_path, fused = parts.convert("decoder", EXACT), parts.decoder(EXACT)
    for module in "graphs.delta_rule", "parts":
        target = importlib.import_module(f"flm_plugins.base.runtime.{module}")
        monkeypatch.setattr(target, "has_linear_attention", lambda: False)
    path, unfused = parts.convert("decoder", EXACT), parts.decoder(EXACT)
    assert b"LinearAttention" in fused_path.read_bytes() and b"LinearAttention" not in path.read_bytes()
    memories, rng = [open_memory(decoder, 80) for decoder in (fused, unfused)], np.random.default_rng(0)
    for count in 70, 1, 1, 8:
        rows, positions = (
            fused.embed(rng.integers(0, 400, count).tolist()),
            in_line(count, memories[0].length),
        )
        np.testing.assert_allclose(*(memory.feed(rows, positions) for memory in memories), atol=5e-5)
