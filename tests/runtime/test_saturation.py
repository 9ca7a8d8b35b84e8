"""Processors with AVX2 and no VNNI add neighbouring products in 16 bits."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flm_plugins.base.runtime.graphs.quantisation import rounding
from tests.support import ROOT


@settings(derandomize=True, deadline=None)
@given(arrays(np.float32, st.tuples(st.just(3), st.integers(1, 9)), elements=st.floats(-8, 8, width=32)))
def test_no_pair_of_weights_can_saturate(weight):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounding, "saturates", lambda: True)
        codes, scales = rounding.round_weights(weight)
    pairs = np.pad(codes.astype(int), [(0, 0), (0, codes.shape[1] % 2)]).reshape(3, -1, 2)
    for largest in 255 * pairs.clip(0).sum(axis=2), 255 * pairs.clip(None, 0).sum(axis=2):
        assert (largest == largest.astype(np.int16)).all()
    assert (np.abs(codes * scales[:, None] - weight) <= 0.501 * scales[:, None]).all()


ON_THE_PROCESSOR = """
import json, pathlib, sys
from unittest import mock
from flm_plugins.base.runtime.graphs.quantisation.rounding import saturates
from flm_plugins.base.runtime.tuning import precision
from tests.devices.stand_in import loaded, name_colours

# The proof of reuse has the same products, and takes minutes under emulation.
mock.patch.object(precision, "choose_reuse", lambda conversions, planner, choice: choice).start()
model = loaded(pathlib.Path(sys.argv[1]))
print(json.dumps([saturates(), model.status()["precision"], name_colours(model, "red blue")]))
"""


@pytest.mark.full
def test_the_toy_keeps_int8_on_haswell(tmp_path):
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", ON_THE_PROCESSOR, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    saturates, verdict, answer = json.loads(done.stdout)
    assert saturates and answer == "red blue"
    assert "rejected" not in verdict and verdict["mean_kl"] <= 0.004
