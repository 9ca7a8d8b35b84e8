"""The graphs for accelerators and for old runtimes compute what the plain ones do."""

import importlib

import numpy as np
import onnx_ir as ir
import pytest

from flm_plugins.base import Message, Picture, Request
from flm_plugins.base.runtime.architecture import text_positions
from flm_plugins.base.runtime.devices import targets
from flm_plugins.base.runtime.devices.accelerator import Accelerator
from flm_plugins.base.runtime.devices.targets import Target
from flm_plugins.base.runtime.engine.batch import open_state
from flm_plugins.base.runtime.graphs.quantisation.recipe import Recipe
from flm_plugins.base.runtime.storage.conversions import EXACT
from flm_plugins.minicpm_v47.npu import BUCKETS
from flm_plugins.minicpm_v47.slicing import plan_slicing
from flm_plugins.minicpm_v47.vision import MAX_VIEW_PATCHES
from tests.devices.stand_in import GPU, NPU, loaded
from tests.oracle.compare import open_model
from tools.random_checkpoint import write_small


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    model = open_model(write_small(tmp_path_factory.mktemp("small")), tmp_path_factory.mktemp("store"))
    return model.instance().conversions(lambda *_: None)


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


def test_the_last_bucket_holds_every_view_that_is_admitted():
    assert BUCKETS[-1] >= MAX_VIEW_PATCHES


def test_the_first_bucket_holds_every_ordinary_frame():
    shapes = [(300, long) for long in range(300, 1801)]
    views = [plan_slicing(size, 1, 448, 56).overview for shape in shapes for size in (shape, shape[::-1])]
    assert max(height * width for height, width in views) // 14**2 <= BUCKETS[0]


def test_the_delta_rule_in_standard_operators_equals_the_fused_one(parts, monkeypatch):
    fused_path, fused = parts.convert("decoder", EXACT), parts.decoder(EXACT)
    for module in "graphs.ort_1_23", "storage.conversions":
        target = importlib.import_module(f"flm_plugins.base.runtime.{module}")
        monkeypatch.setattr(target, "has_linear_attention", lambda: False)
    path, unfused = parts.convert("decoder", EXACT), parts.decoder(EXACT)
    assert b"LinearAttention" in fused_path.read_bytes() and b"LinearAttention" not in path.read_bytes()
    states, rng = [open_state(decoder, 80) for decoder in (fused, unfused)], np.random.default_rng(0)
    for count in 70, 1, 1, 8:
        rows, positions = (
            fused.embed(rng.integers(0, 400, count).tolist()),
            text_positions(count, states[0].length),
        )
        np.testing.assert_allclose(*(state.feed(rows, positions) for state in states), atol=5e-5)


def test_a_larger_bucket_is_compiled_before_a_request_is_stepped(tmp_path, monkeypatch):
    monkeypatch.setattr(targets, "PROVIDERS", (NPU,))
    model = loaded(tmp_path, device="npu")
    ordinary, sliver = (
        Request((Message("user", (Picture(np.zeros((9, width, 3), np.uint8)),)),)) for width in (16, 900)
    )
    assert model.plan(ordinary).prepare is None
    model.plan(sliver).prepare()
    assert sorted(path.parent.name[-4:] for path in tmp_path.rglob("placement.json")) == ["1152", "2304"]
    assert model.plan(sliver).prepare is None
