"""In fp32 the plugin is transformers: ids, positions, greedy tokens and log-probabilities."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from flm_core.media import stacking
from flm_plugins.base.runtime.architecture import text_positions
from flm_plugins.base.runtime.engine import prompt as planner
from flm_plugins.base.runtime.graphs.layers import siglip
from flm_plugins.minicpm_v47 import slicing
from tests.oracle.cases import CASES, ask, picture, stacked, user
from tests.oracle.compare import NO_CACHES, disagreements, load_model, logprob_gaps, speller
from tests.oracle.stored import stored, summarise


@pytest.mark.parametrize("case", CASES)
def test_stored_answers(fp32, small, case):
    assert not disagreements(fp32, CASES[case], stored()[case], speller(small))


@pytest.fixture(scope="module", params=["small", "small_published"])
def live(request, store):
    from tests.oracle.reference import Oracle

    folder = request.getfixturevalue(request.param)
    return Oracle(folder), load_model(folder, store, **NO_CACHES), speller(folder)


@pytest.mark.full
@pytest.mark.parametrize("case", [name for name in CASES if name != "36 slices"])
def test_live_answers(live, case):
    """transformers is slow on 36 slices, so that case is held to its stored answer alone."""
    oracle, model, spell = live
    assert not disagreements(model, CASES[case], summarise(oracle.answer(CASES[case])), spell)


def swap_channels(patch):
    cut = slicing.Slicing.cut
    patch.setattr(slicing.Slicing, "cut", lambda self, pixels: cut(self, pixels[..., ::-1].copy()))


def flatten_positions(patch):
    def flat(*arguments, assemble=planner.assemble):
        prompt = assemble(*arguments)
        return replace(prompt, positions=text_positions(len(prompt.ids)))

    patch.setattr(planner, "assemble", flat)


def resize_bilinearly(patch):
    patch.setattr(slicing, "RESAMPLING", Image.Resampling.BILINEAR)


@pytest.mark.parametrize("mistake", [swap_channels, flatten_positions, resize_bilinearly])
@pytest.mark.parametrize("case", ["one frame", "sliced portrait, then small"])
def test_a_mistake_is_noticed(fp32, small, monkeypatch, mistake, case):
    mistake(monkeypatch)
    assert "logprobs" in disagreements(fp32, CASES[case], stored()[case], speller(small))


def test_a_mistake_in_the_4x_mode_is_noticed(fp32, small, monkeypatch):
    order = siglip.patch_order
    monkeypatch.setattr(siglip, "patch_order", lambda rows, columns, _: order(rows, columns, ()))
    assert "logprobs" in disagreements(fp32, CASES["4x"], stored()["4x"], speller(small))


@pytest.mark.parametrize("line", [5, 6])
def test_a_grid_whose_lines_are_a_pixel_too_thin_is_noticed(fp32, small, monkeypatch, line):
    monkeypatch.setattr(stacking, "_LINE", line)
    request = ask(user(stacked([picture(n, 160, 90) for n in range(9)], 5), "What happens?"))
    found = disagreements(fp32, request, stored()["stacked in fives"], speller(small))
    assert ("logprobs" in found) == (line != 6)


@pytest.mark.parametrize("precision", ["int8", "int8-block"])
def test_eight_bits_stay_near(small, store, precision):
    model, spell = load_model(small, store, precision), speller(small)
    names = [
        name for name in CASES if not name.startswith(("4x", "36"))
    ]  # Those are slow to prepare or to read.
    gaps = [gap for name in names for gap in logprob_gaps(model, CASES[name], stored()[name], spell)[0]]
    assert 0.005 < np.median(gaps) < 0.4
