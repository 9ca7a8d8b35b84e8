"""Set up .venv and run a task, on Windows, macOS or Linux: python run.py TASK [ARGUMENTS]

serve      Start the server. The arguments are those of `flm serve`.
test       Run the quick tests. The arguments are pytest's.
test-full  Run those that need torch, a download or a system program.
soak       Load a server with every kind of client, and look for stalls and leaks.
lint       Run ruff, mypy and the import rules.
"""

from __future__ import annotations  # An old Python must get as far as being told so.

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PROGRAMS = HOME / ("Scripts" if os.name == "nt" else "bin")
PYTEST = "pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder"
TASKS = {
    "serve": (["video"], ["flm serve"]),
    "test": (["test"], [PYTEST]),
    "test-full": (["test", "oracle"], [f"{PYTEST} -m full"]),
    "soak": (["test"], ["pytest -m soak -rP"]),
    "lint": (["test", "lint"], ["ruff check", "ruff format --check", "mypy", "lint-imports"]),
}
"""The extras that each needs, and its commands."""


def call(program: str, *arguments: str, folder: Path | None = ROOT) -> None:
    if status := subprocess.call([str(PROGRAMS / program), *arguments], cwd=folder):
        sys.exit(status)


def install(extra: str) -> None:
    """Once, and again when the requirements have changed."""
    stamp = HOME / f"has-{extra}"
    changed = max((ROOT / name).stat().st_mtime for name in ("pyproject.toml", "requirements.txt"))
    if not stamp.exists() or stamp.stat().st_mtime < changed:
        print(f"Installing the {extra} extra into {HOME}", flush=True)
        if not any(PROGRAMS.glob("pip*")):
            venv.create(HOME, with_pip=True, symlinks=os.name != "nt")
        call("python", "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]")
        stamp.touch()


def main(task: str = "", *arguments: str) -> None:
    if task not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("flm-frames needs Python 3.11 or later.")
    signal.signal(
        signal.SIGINT, lambda *_: None
    )  # Ctrl-C reaches the command too, which ends in its own way.
    extras, commands = TASKS[task]
    for extra in extras:
        install(extra)
    for command in commands:
        program, *words = *command.split(), *arguments
        if task == "serve" and os.name != "nt":  # In this process's place, so that it gets every signal.
            os.execv(PROGRAMS / program, [program, *words])
        call(program, *words, folder=None if task == "serve" else ROOT)


if __name__ == "__main__":
    main(*sys.argv[1:])
