"""What to give up is decided from numbers alone."""

from hypothesis import given, settings
from hypothesis import strategies as st

from flm_plugins.base.runtime.graphs.quantisation.audit import Finding
from flm_plugins.base.runtime.graphs.quantisation.recipe import KEYS, LADDER, Recipe
from flm_plugins.base.runtime.tuning.step_down import layer_sites, mend_broken, step_down, whole_site

INT8 = Recipe("int8")


def finding(error, block=None, work=1):
    return Finding(work, {"int8": error, "int8-block": error / 2 if block is None else block, "fp32": 0})


SOUND = {f"sound {index}": finding(1e-4) for index in range(50)}


def test_of_two_equally_bad_sites_the_smaller_goes():
    found = SOUND | {"large": finding(5e-3, 5e-3, work=4), "small": finding(5e-3, 5e-3)}
    assert step_down(layer_sites("decoder", INT8, found, 0.015), 0.004) == {"decoder": {"small": "fp32"}}


def test_a_site_goes_no_further_than_it_must():
    sites = layer_sites("decoder", INT8, SOUND | {"bad": finding(5e-3, 1e-4)}, 0.02)
    sites += [whole_site("head", "head", INT8, 0.001), whole_site("decoder", KEYS, INT8, 0.001)]
    assert step_down(sites, 0.009) == {"decoder": {"bad": "int8-block"}}


def test_broken_sites_are_mended_alone_only_if_they_drown_out_the_rest():
    found = SOUND | {"a": finding(1, 0.5), "b": finding(0.2, 1e-4)}
    assert mend_broken(INT8, found) == {"a": "fp32", "b": "int8-block"}
    assert mend_broken(INT8.updated({"a": "fp32", "b": "int8-block"}), found) == {}
    assert mend_broken(INT8, dict.fromkeys(SOUND, finding(5e-3)) | {"a": finding(0.02)}) == {}


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.floats(1e-6, 1), st.integers(1, 100), st.sampled_from(LADDER)), min_size=1),
    st.floats(0, 2),
)
def test_stepping_down_removes_the_excess_or_all_that_there_is(layers, excess):
    found = {str(index): finding(error, work=work) for index, (error, work, _) in enumerate(layers)}
    before = INT8.updated({str(index): scheme for index, (*_, scheme) in enumerate(layers)})
    sites = layer_sites("decoder", before, found, 1)
    after = before.updated(step_down(sites, excess).get("decoder", {})).restated(found)
    assert all(LADDER.index(after[name]) >= LADDER.index(before[name]) for name in found)
    assert sum(site.harms[after[site.name]] for site in sites) <= max(0, 1 - excess) + 1e-9
