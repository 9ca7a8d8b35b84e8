"""The work folder: checkpoints, the peers' programs and conversions, logs and results."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
from huggingface_hub import snapshot_download

from tools import random_checkpoint

MINICPM = "minicpm-v-4.7:1b"
SMOLVLM = "smolvlm:256m"
SMOLVLM_HUB_ID = "HuggingFaceTB/SmolVLM-256M-Instruct"
REPOSITORY = Path(__file__).parents[1]
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
Command = list[str | Path]


@dataclass(frozen=True)
class Workspace:
    root: Path
    minicpm_dir: Path | None = None
    """None stands for a checkpoint of the full size with SigLIP-400M's tower and a random decoder."""
    precision: str = "auto"
    reuse: str = "auto"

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

    def run(self, name: str, *commands: Command) -> None:
        log = self.folder("logs") / f"{name}.log"
        with log.open("wb") as output:
            for command in commands:
                if subprocess.call(command, stdout=output, stderr=output, env=os.environ | OFFLINE):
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
        if model == SMOLVLM:
            folder = self.root / "smolvlm-256m"
            files = ["*.json", "*.safetensors", "*.txt"]
            self.once(
                folder.name, lambda: snapshot_download(SMOLVLM_HUB_ID, allow_patterns=files, local_dir=folder)
            )
        elif self.minicpm_dir:
            folder = self.minicpm_dir
        else:
            folder = self.root / "minicpm-v-4.7-stand-in"
            self.once(folder.name, lambda: random_checkpoint.write_stand_in(folder))
        return folder
