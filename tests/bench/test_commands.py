"""Every benchmark and tool runs once in a tiny form, through its own command line."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

if sys.platform != "linux":
    pytest.skip("The benchmarks are for Linux.", allow_module_level=True)

from benchmarks import caches, concurrency, decisions, inputs, peers
from flm_plugins.base.runtime.checkpoint import Checkpoint
from tests.support import ROOT, plugin_env
from tools import layout

RUN = set()
"""The commands that a test here runs."""
HELPERS = {
    "benchmarks.engines.worker": "It is the program of a peer, and needs the peer's own packages.",
    "tools.harness.rtsp_camera": "`benchmarks.cameras live` runs it.",
}
"""Programs that are no benchmark or tool."""
NUMBER = r"\d[\d.,e-]*"


def runs(command):
    """The test's `run` starts this module, or module and subcommand, and the test fails unless it does."""
    RUN.add(command)
    return lambda test: pytest.mark.full(pytest.mark.parametrize("run", [command], indirect=True)(test))


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """The default work folder of the tiny forms. They share it, so that each model is prepared once."""
    return tmp_path_factory.mktemp("cache") / "flm-bench" / "tiny"


@pytest.fixture
def run(request, work):
    module, *subcommand = request.param.split()
    called = []

    def run(*arguments, before=("--tiny",), env=None, code=0):
        own = {"XDG_CACHE_HOME": str(work.parents[1]), "HF_HUB_OFFLINE": "1", "FLM_THREADS": "1"}
        # Starting processes is most of the time here, so none looks for devices or compiles a module twice.
        own |= {"FLM_DEVICE": "cpu", "PYTHONDONTWRITEBYTECODE": ""}
        own |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-m", module, *map(str, [*before, *subcommand, *arguments])]
        called.append(command)
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | own | (env or {}), capture_output=True, text=True, timeout=600
        )
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    yield run
    assert called


def commands_in(path):
    """A module's own command if it can be run, or else those of its group."""
    module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__main__")
    body = ast.parse(path.read_bytes()).body
    subcommands = {
        f"{module} {call.args[0].value if call.args else node.name}"
        for node in body
        for call in getattr(node, "decorator_list", ())
        if re.match(r"(?!click\.)\w+\.command\(", ast.unparse(call))
    }
    scripted = any(
        "__main__" in ast.unparse(node.test)
        if isinstance(node, ast.If)
        else isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        for node in body
    )
    return subcommands or ({module} if scripted else set())


def test_every_benchmark_and_tool_has_a_tiny_run():
    files = [path for folder in ("benchmarks", "tools") for path in (ROOT / folder).rglob("*.py")]
    assert set().union(*map(commands_in, files)) == RUN | set(HELPERS)


def rows(text):
    """The cells of a Markdown table's rows, by their first."""
    lines = [
        [cell.strip() for cell in line[1:-1].split("|")] for line in text.splitlines() if line[:1] == "|"
    ]
    return {first: rest for first, *rest in lines[2:]}


def figure(cell):
    return float(re.match(NUMBER, cell)[0].replace(",", ""))


def reported(text, cases):
    """The rows, after checking that each case has a figure of ours, and that the processor is named."""
    found = rows(text)
    assert {case for case, *_ in found.values()} == {f"`{case}`" for case in cases}
    assert all(figure(ours) >= 0 for _, _, ours, *_ in found.values())
    assert re.search(r"on \d+ cores? of \S.*--tiny", text)
    return found


@pytest.fixture(scope="module")
def stand_in_peers(work):
    """The flags that choose two peers, whose set-up is marked as done, with `peer.py` as their programs."""
    source = Path(__file__).with_name("peer.py").read_text()
    for name in "llama.cpp/build/bin/llama-server", "openvino/venv/bin/python":
        (work / name).parent.mkdir(parents=True)
        (work / name).write_text(f"#!{sys.executable}\n{source}")
        (work / name).chmod(0o755)
    (work / "done").mkdir(exist_ok=True)
    for name in "build", "toy", "smolvlm-256m":
        (work / "done" / f"llama.cpp-{name}").touch()
    for name in "transformers-venv", "openvino-venv", "openvino-toy":
        (work / "done" / name).touch()
    return "--engine", "flm-frames", "--engine", "llama.cpp", "--engine", "OpenVINO-patched"


@runs("benchmarks peers")
def test_peers(run, work, stand_in_peers):
    text = run(*stand_in_peers)
    found = reported(text, peers.CASES)
    assert "| flm-frames | OpenVINO-patched | llama.cpp |" in text
    for case, tokens, ours, openvino, llama in found.values():
        if case.strip("`") not in peers.WITHOUT:
            assert "x**" in openvino and "x**" in llama and figure(ours) > 0
            assert not tokens or tokens.endswith(" / 777")
    pictures, video = (found[f"First token, {what}"] for what in ("120 frames", "a video of 120 frames"))
    assert pictures[1] != video[1] and pictures[3].startswith("5 s")
    assert figure(found["SmolVLM2's gain on a video"][2]) > 0
    assert re.search(r"flm-frames in .*`video-120`.*: `tower` int8; .*`video` only what changed", text)
    assert (work / "results/peers.md").read_text(encoding="utf-8").strip() == text.strip()
    assert ElementTree.parse(work / "results/peers.svg").findall("{*}rect[@x]")
    for peer in "llama.cpp", "OpenVINO-patched":  # The warm-up, and one answer for both long cases.
        assert (work / f"logs/{peer}-toy-run.log").read_text().splitlines()[1:] == [
            "pictures 1",
            "pictures 3",
        ]


@runs("benchmarks peers")
def test_a_baseline_runs_its_own_code_from_its_own_store(run, tmp_path):
    checkout, flags = tmp_path / "checkout", ["--tiny", "--work", tmp_path, "--precision", "fp32"]
    checkout.mkdir()
    assert "is no checkout" in run("--baseline", checkout, code=2)
    for name in "flm_core", "flm_plugins":
        shutil.copytree(ROOT / name, checkout / name)
    for name in "app.py", "wsgi.py", "gunicorn.conf.py":
        shutil.copy(ROOT / name, checkout)
    with (checkout / "flm_plugins/minicpm_v47/architecture.py").open("a") as file:
        file.write("\nprint('This is the other checkout.', flush=True)\n")
    text = run("--case", "frame", "--baseline", checkout, before=flags)
    assert "| flm-frames | baseline |" in text and "--precision fp32" in text
    assert reported(text, ["frame"])["First token, 1 frame"][3].endswith("x**")
    logs = {
        name: (tmp_path / f"tiny/logs/{name}-toy-run.log").read_text() for name in ("flm-frames", "baseline")
    }
    assert [name for name, log in logs.items() if "the other checkout" in log] == ["baseline"]
    assert list(tmp_path.glob("tiny/baseline/*/flm-frames/minicpm*/converted*"))


@runs("benchmarks caches")
def test_caches(run):
    found = reported(run(), caches.CASES)
    assert found["The window moved by 8: encoded"][2] == "8 view(s)"
    assert found["8 identical frames: encoded"][2] == "1 view(s)"


@runs("benchmarks concurrency")
def test_concurrency(run, work, stand_in_peers):
    found = reported(run(*stand_in_peers[:4]), concurrency.CASES)
    assert found["8 at once, with a new frame each"][3].endswith("x**")
    assert figure(found["One answer under the review schema: tokens forced"][2]) > 0
    assert "--parallel 8" in (work / "logs/llama.cpp-toy-run.log").read_text()


@runs("benchmarks decisions")
def test_decisions(run, work, stand_in_peers):
    found = reported(run(*stand_in_peers[:4]), decisions.CASES)
    assert all(theirs.endswith("x**") for *_, theirs in found.values())
    log = (work / "logs/flm-frames-toy-run.log").read_text()
    cached = list(map(int, re.findall(r"/v1/decisions 200 .* cached_tokens=(\d+)", log)))
    new, first, again = cached[-17:-9], cached[-9], cached[-8:]
    assert max(*new, first) < 66 <= min(again)


@runs("benchmarks inputs")
def test_inputs(run):
    found = reported(run(), inputs.CASES)
    assert len({found[inputs.INPUTS[case]][1] for case in ("data", "path", "pushed")}) == 1


@runs("benchmarks outliers")
def test_outliers(run):
    text = run("--case", "tower")
    assert len(reported(text, ["tower"])) == 6 and "`tower_in_fp32`" in text


@runs("benchmarks.accuracy")
def test_accuracy(run):
    scores = r"All: decisions \d of 6, greedy words \d of 6, sampled words \d of 6"
    assert re.findall(rf"(\S+), {scores}", run()) == ["smolvlm:256m", "smolvlm2:500m"]


@runs("benchmarks.guessing")
def test_guessing(run):
    found = rows(run())
    assert len(found) == 4 and all(int(tokens) > 1 for tokens, *_ in found.values())
    assert found["The review schema"][1] != "0%"


@runs("benchmarks.precision")
def test_precision(run):
    ((tokens, mean_kl, *_),) = rows(run("auto")).values()
    assert int(tokens) > 4 and 0 < float(mean_kl) < 0.1


@runs("benchmarks.reuse")
def test_reuse(run):
    found = rows(run())
    questions, *ways = found.pop("All")
    assert int(questions) == sum(int(count) for count, *_ in found.values()) > 0
    assert ways and all(0 <= figure(way) < 0.1 for way in ways)


@runs("benchmarks.reading")
def test_reading(run):
    found = re.findall(rf"\| (\d) \| (\w+) \| {NUMBER} s \| {NUMBER} s \| {NUMBER} \|", run())
    assert found == [(seconds, kind) for seconds in "24" for kind in ("mp4", "mkv", "ts")]


@runs("benchmarks.tower")
def test_tower(run):
    error, cosine = map(float, rows(run())["The mean, and the worst"])
    assert 0 < error < 0.1 and cosine > 0.99


def spotted(run):
    return run(before=["--tiny", "--model", "spotter:1"], env=plugin_env("spotter"))


@runs("benchmarks.cameras hour")
def test_cameras_hour(run, work):
    ((start, end, _),) = ast.literal_eval(re.search(r"street.mp4: (.*)", spotted(run))[1])
    assert (start, end) == pytest.approx((3, 6), abs=1)
    assert "Is there a person?" in (work / "cameras/street.html").read_text(encoding="utf-8")


@runs("benchmarks.cameras live")
def test_cameras_live(run):
    text = spotted(run)
    assert re.search(rf"To the webhook and the broker: \[{NUMBER}, {NUMBER}\] s", text), text
    assert json.loads(text.splitlines()[-1])["start"] == 1


@runs("benchmarks.cameras snapshots")
def test_cameras_snapshots(run):
    assert "13 rows, 13 right" in spotted(run)


@runs("tools.random_checkpoint")
def test_random_checkpoint(run, tmp_path):
    run(tmp_path, "--seed", 1, before=())
    checkpoint = Checkpoint(tmp_path)
    assert all(
        checkpoint.tensor(name, *shape).any() for name, shape in layout.tensor_shapes(checkpoint.config)
    )


@runs("tools.train_toy")
def test_train_toy(run, tmp_path):
    assert re.match(rf"step 1: loss {NUMBER}", run("--folder", tmp_path, "--steps", 1, before=()))
    trained, shipped = Checkpoint(tmp_path), Checkpoint(layout.TOY)
    assert trained.config == shipped.config and trained.count("") == shipped.count("")


@runs("tools.released_store")
def test_released_store(run, tmp_path):
    run("HEAD", tmp_path / "release.tar.xz", before=())
    with tarfile.open(tmp_path / "release.tar.xz") as archive:
        names = archive.getnames()
    assert "plugins/flm_brightness.py" in names
    prepared = {name.split("/")[2] for name in names if name.endswith("plan.json")}
    assert prepared == {"minicpm-v-4.7-1b", "smollm2-135m"}
