"""The `int8` tower on real weights of MiniCPM-V's shape."""

import numpy as np
import pytest


@pytest.mark.full
def test_int8_stays_near_fp32_on_siglip():
    from benchmarks.tower import measure
    from tools import siglip

    results = measure(siglip.download())
    assert {result.picture.split(",")[0] for result in results} >= {"Scan", "Cartoon", "Night"}
    assert 0.01 < np.mean([result.row_error for result in results]) <= 0.10
    assert min(result.pooled_cosine for result in results) >= 0.999
