"""OpenVINO and transformers. They are libraries, so `worker.py` times them inside their own environments."""

import json
from pathlib import Path
from typing import Any

from ..machine import THREADS
from ..material import Question
from ..workspace import Command, Workspace
from .engine import Engine, Timing

TORCH = "torch==2.14.1 torchvision==0.29.1"
WORKER = Path(__file__).with_name("worker.py")


def transformers_venv(workspace: Workspace) -> Path:
    """llama.cpp's converter runs in it too, and needs sentencepiece."""
    return workspace.venv("transformers", f"install --no-compile {TORCH} transformers==5.27.* sentencepiece")


class PythonPeer(Engine):
    answers_on_stdout = True

    def wait_until_ready(self) -> None:
        self._read()

    def ask(self, question: Question) -> Timing:
        paths = []
        for index, file in enumerate(question.files()):
            path = self.workspace.folder("scratch") / f"picture-{index}"
            path.write_bytes(file)
            paths.append(str(path))
        job = {"text": question.text, "paths": paths, "answer_tokens": question.answer_tokens}
        print(json.dumps(job), file=self.process.stdin, flush=True)
        return Timing(**self._read())

    def _read(self) -> Any:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("{"):
                return json.loads(line)
        raise self.failure("stopped")


class Transformers(PythonPeer):
    name = "transformers"
    setting = "5.27, bf16, in process"

    def set_up(self) -> Command:
        python = transformers_venv(self.workspace) / "python"
        return [python, "-P", WORKER, self.name, self.checkpoint, str(THREADS)]


class OpenVino(PythonPeer):
    name = "OpenVINO"
    setting = "2026.4 with optimum-intel 2.4, int8 weights, in process"

    def set_up(self) -> Command:
        programs = self.workspace.venv(
            "openvino",
            f"install --no-compile {TORCH} openvino==2026.4.* optimum-intel==2.4.*",
            "install transformers==5.18.*",  # Newer than optimum asks for, but the first with this model.
            "uninstall --yes openvino-telemetry",
        )
        exported = self.workspace.folder("openvino") / self.checkpoint.name
        export = "export openvino --task image-text-to-text --weight-format int8 --model"
        self.workspace.run_once(
            f"openvino-{self.checkpoint.name}",
            [programs / "optimum-cli", *export.split(), self.checkpoint, exported],
        )
        return [programs / "python", "-P", WORKER, self.name, exported, str(THREADS)]


class PatchedOpenVino(OpenVino):
    name = "OpenVINO-patched"
    setting = "the same, with its graph edited to score only the prompt's last token"
