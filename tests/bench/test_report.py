"""From saved measurements to the table and the chart."""

import sys
from xml.etree import ElementTree

import pytest

if sys.platform != "linux":
    pytest.skip("The benchmarks are for Linux.", allow_module_level=True)

from benchmarks.chart import chart
from benchmarks.results import RATE, Results
from benchmarks.table import table


@pytest.fixture
def results(tmp_path):
    results = Results(tmp_path / "peers.jsonl")
    for ours, theirs in [(1, 5), (2, 6), (9, 7)]:
        results.add("Cold <start>", "flm-frames", ours, "s", 88)
        results.add("Cold <start>", "llama.cpp", theirs, "s", 87)
    results.add("Decoding", "flm-frames", 30, RATE)
    results.add("Decoding", "llama.cpp", 20, RATE)
    return results


def test_ratios_are_of_medians_and_above_one_when_we_lead(results):
    text = table(results.figures(), "peers")
    assert "| 88 / 87 | 2 s (1 to 9, n=3) | 6 s (5 to 7, n=3) **3.00x** |" in text
    assert "| 30 tokens/s | 20 tokens/s **1.50x** |" in text


def test_a_later_run_replaces_its_own_figures_and_the_ratio_is_marked(results):
    results.run = "later"
    results.add("Decoding", "flm-frames", 10, RATE)
    text = table(results.figures(), "peers")
    assert "| 10 tokens/s | 20 tokens/s **0.50x**† |" in text
    assert "**3.00x** |" in text


def test_each_row_names_its_case_and_each_case_its_processor(tmp_path):
    for case, processor in ("frame", "a Xeon"), ("text", "an EPYC"):
        results = Results(tmp_path / "peers.jsonl", processor)
        results.of(case).add(case.title(), "flm-frames", 1, "s")
    text = table(results.figures(), "peers")
    assert "| Frame | `frame` |" in text and "`python -m benchmarks peers --case CASE`" in text
    assert "on a Xeon for `frame`; and on an EPYC for `text`." in text


def test_bars_are_to_scale(results):
    bars = ElementTree.fromstring(chart(results.figures())).findall("{*}rect[@x]")
    ours, theirs, our_rate, their_rate = (float(bar.get("width")) for bar in bars)
    assert (theirs / ours, our_rate / their_rate) == pytest.approx((3, 1.5), rel=0.01)


def test_a_row_of_zeros_is_left_out_of_the_chart(results):
    for engine in "flm-frames", "baseline":
        results.add("Tokens guessed", engine, 0, "%")
    assert "Tokens guessed" not in chart(results.figures())
