"""What `auto` costs, against `int8`, on a full-size checkpoint with outliers planted in two layers."""

import re
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace

import click

from tools.harness.server import FLM
from tools.outliers import plant

from .engines import Flm
from .engines.engine import peak_bytes
from .material import Question, clip
from .peers import ANSWER_TOKENS
from .results import RATE, Results
from .workspace import MINICPM, Workspace

_TOWER, _DECODER = "model.vision_tower.encoder.layers", "model.language_model.layers"
CASES = {
    "tower": (f"{_TOWER}.3.mlp", f"{_TOWER}.5.mlp"),
    "decoder": (f"{_DECODER}.2.mlp", f"{_DECODER}.17.mlp"),
    "both": (f"{_TOWER}.4.mlp", f"{_DECODER}.9.mlp"),
}
"""The tower's layers are among the first seven, which take four times as long as the rest."""
_FRAMES = 8


def run(workspace: Workspace, results: Results, case: str, repeats: int) -> None:
    folder = workspace.root / f"outliers-{case}"
    # The toy has too few layers, so there the outliers go into the first.
    mlps = {workspace.sized(mlp, re.sub(r"\d+", "0", mlp)) for mlp in CASES[case]}
    workspace.once(folder.name, lambda: plant(workspace.checkpoint(MINICPM), folder, mlps))
    flags = ["--model-dir", folder, "--model-path", workspace.root]
    began, peak = time.perf_counter(), 0
    with subprocess.Popen([*FLM, "pull", MINICPM, "--force", *flags]) as pull:
        while pull.poll() is None:
            peak = max(peak, peak_bytes(pull.pid))
            time.sleep(0.2)
    if pull.returncode:
        raise click.ClickException("Preparing the model failed.")
    results.add(f"{case}: preparing", Flm.name, time.perf_counter() - began, "s")
    results.add(f"{case}: peak memory while preparing", Flm.name, peak / 1e9, "GB")

    frames = workspace.few(_FRAMES)
    question = Question(frames=clip(frames), answer_tokens=workspace.few(ANSWER_TOKENS))
    with ExitStack() as stack:
        servers = {
            precision: stack.enter_context(
                Flm(replace(workspace, minicpm_dir=folder, precision=precision), MINICPM)
            )
            for precision in ("int8", "auto")
        }
        for _ in range(repeats):
            for precision, server in servers.items():
                timing = server.ask(question)
                note = server.precision() if precision == "auto" else ""
                results.add(
                    f"{case}: `{precision}`, a frame", Flm.name, timing.first_token / frames, "s", note=note
                )
                results.add(f"{case}: `{precision}`, decoding", Flm.name, timing.tokens_per_second, RATE)
