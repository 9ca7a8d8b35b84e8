"""An engine is a process that holds one model and answers questions."""

import os
import re
import subprocess
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import click
import psutil

from ..material import Question
from ..workspace import OFFLINE, REPOSITORY, Command, Workspace


def peak_bytes(pid: int) -> int:
    """The kernel's high-water mark of a process's resident memory, or 0 once it has ended."""
    return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())))


@dataclass(frozen=True)
class Timing:
    """Seconds count from when the question, already encoded, is handed over."""

    first_token: float
    last_token: float
    prompt_tokens: int
    answer_tokens: int
    text: str = ""

    @property
    def tokens_per_second(self) -> float:
        return (self.answer_tokens - 1) / (self.last_token - self.first_token)


class Engine(ABC):
    name: ClassVar[str]
    setting: ClassVar[str]
    """For the report."""
    answers_on_stdout = False
    cwd = REPOSITORY

    def __init__(self, workspace: Workspace, model: str) -> None:
        self.workspace = workspace
        self.model = model
        self.checkpoint = workspace.checkpoint(model)
        self.log = workspace.folder("logs") / f"{self.name}-{self.checkpoint.name}-run.log"

    @abstractmethod
    def set_up(self) -> Command:
        """Install and convert what is missing. Returns the command that starts the engine."""

    @abstractmethod
    def wait_until_ready(self) -> None: ...

    @abstractmethod
    def ask(self, question: Question) -> Timing:
        """Decode greedily, past any stop token."""

    def __enter__(self) -> Self:
        command = self.set_up()
        started = time.perf_counter()
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.cwd,
                env=os.environ | OFFLINE,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if self.answers_on_stdout else log,
                stderr=log,
                text=True,
            )
        try:
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        self.ready_after = time.perf_counter() - started
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.communicate()

    def failure(self, what: str) -> click.ClickException:
        return click.ClickException(f"{self.name} {what}: see {self.log}")

    def peak_bytes(self) -> int:
        return sum(peak_bytes(process.pid) for process in self._family())

    def forget_peak(self) -> None:
        for process in self._family():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")

    def wait_until_idle(self) -> None:
        """Thread pools spin for a while after their work, which would slow the next engine's turn."""
        for _ in range(100):
            before = self._cpu_seconds()
            time.sleep(self.workspace.sized(0.2, 0.01))
            if self._cpu_seconds() - before < 0.015:
                return
        raise self.failure("keeps using the CPU while idle")

    def _cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self._family()))

    def _family(self) -> list[psutil.Process]:
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]
