"""The work folder: checkpoints, the peers' programs and conversions, logs and results."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import click
import huggingface_hub
import platformdirs

from flm_core.settings import Settings
from flm_plugins.base import Options
from flm_plugins.smolvlm import SmolVlm2
from tools import layout, random_checkpoint
from tools.harness.server import Server

MINICPM = "minicpm-v-4.7:1b"
SMOLVLM = "smolvlm:256m"
SMOLVLM2 = SmolVlm2.name
SMOLVLM_HUB_ID = "HuggingFaceTB/SmolVLM-256M-Instruct"
REPOSITORY = Path(__file__).parents[1]
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
WORK = platformdirs.user_cache_path("flm-bench")
TINY = "tiny"
"""The folder, within a work folder, that keeps the tiny forms' files apart from real measurements."""
Command = list[str | Path]
T = TypeVar("T")

tiny_option = click.option(
    "--tiny", is_flag=True, help="Only show that it runs, in seconds. The figures mean nothing."
)
model_dir_option = click.option(
    "--model-dir", type=click.Path(exists=True, path_type=Path), help="In place of the hub."
)


@dataclass(frozen=True)
class Workspace:
    root: Path
    minicpm_dir: Path | None = None
    """None stands for a checkpoint of the full size with SigLIP-400M's tower and a random decoder."""
    precision: str = "auto"
    reuse: str = "auto"
    tiny: bool = False
    """Whether the checkpoints are tiny, and the frames and tokens few."""
    baseline: Path | None = None
    """Another checkout of this server."""

    def sized(self, full: T, tiny: T) -> T:
        return tiny if self.tiny else full

    def few(self, count: int) -> int:
        """So many frames or tokens, or just three in a tiny form."""
        return self.sized(count, min(count, 3))

    def flags(self) -> list[str]:
        """Those of ours that are not the defaults."""
        chosen = {"--precision": self.precision, "--reuse": self.reuse}
        return [word for flag in chosen.items() if flag[1] != "auto" for word in flag]

    def folder(self, *names: str) -> Path:
        path = self.root.joinpath(*names)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def once(self, name: str, work: Callable[[], object]) -> None:
        """Do a step of the set-up, unless an earlier run finished it."""
        done = self.folder("done") / name
        if not done.exists():
            click.echo(f"Setting up {name}", err=True)
            work()
            done.touch()

    def run(self, name: str, *commands: Command, cwd: Path | None = None) -> None:
        log = self.folder("logs") / f"{name}.log"
        with log.open("wb") as output:
            for command in commands:
                if subprocess.call(command, stdout=output, stderr=output, cwd=cwd, env=os.environ | OFFLINE):
                    raise click.ClickException(f"Setting up {name} failed: see {log}")

    def run_once(self, name: str, *commands: Command) -> None:
        self.once(name, lambda: self.run(name, *commands))

    def venv(self, name: str, *pip_commands: str) -> Path:
        """The `bin` folder of a peer's own virtual environment."""
        folder = self.folder(name) / "venv"
        pips: list[Command] = [[folder / "bin" / "pip", *command.split()] for command in pip_commands]
        self.run_once(f"{name}-venv", [sys.executable, "-m", "venv", folder], *pips)
        return folder / "bin"

    def checkpoint(self, model: str) -> Path:
        if self.tiny and model != MINICPM:
            folder = self.root / model.replace(":", "-")
            self.once(folder.name, lambda: random_checkpoint.write_smolvlm(folder, video=model == SMOLVLM2))
        elif model == SMOLVLM2:
            folder, source = self.root / "smolvlm2-500m", SmolVlm2.source
            wanted = {"revision": source.revision, "allow_patterns": list(source.files)}
            self.once(
                folder.name,
                lambda: huggingface_hub.snapshot_download(source.repository, local_dir=folder, **wanted),
            )
        elif model == SMOLVLM:
            folder = self.root / "smolvlm-256m"
            files = ["*.json", "*.safetensors", "*.txt"]
            self.once(
                folder.name,
                lambda: huggingface_hub.snapshot_download(
                    SMOLVLM_HUB_ID, allow_patterns=files, local_dir=folder
                ),
            )
        elif self.minicpm_dir:
            folder = self.minicpm_dir
        elif self.tiny:
            folder = layout.TOY
        else:
            folder = self.root / "minicpm-v-4.7-stand-in"
            self.once(folder.name, lambda: random_checkpoint.write_stand_in(folder))
        return folder


def model_options(model: str, model_dir: Path | None, *, tiny: bool) -> Options:
    """For a benchmark that takes its model from the user's own store, unless its form is tiny."""
    settings = Settings.from_env()
    if tiny:
        workspace = Workspace(WORK / TINY, tiny=True)
        settings = replace(settings, model_path=workspace.root)
        model_dir = model_dir or workspace.checkpoint(model)
    return replace(settings.model_options(), model_dir=model_dir)


def serve(model: str, options: Options, *flags: object, port: int | None = None) -> Server:
    """The model from that store and folder. It may have to be downloaded and prepared first."""
    env = {"FLM_MODEL_PATH": options.store.parent, "FLM_MODEL_DIR": options.model_dir}
    env |= {"HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE")}
    return Server(model, *flags, env=env, port=port, timeout=1800)
