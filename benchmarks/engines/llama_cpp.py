"""llama.cpp's server, built for this CPU from the copy inside llama-cpp-python's source distribution."""

import sys
from pathlib import Path

from flm_core.client.content import text_part

from ..machine import THREADS
from ..material import Json, Question
from ..workspace import MINICPM, Command
from .http_engine import HOST, HttpEngine
from .python_peers import transformers_venv

VERSION = "0.3.38"
WITHOUT = ("BUILD_WEBUI", "BUILD_UI", "USE_PREBUILT_UI", "OPENSSL", "CURL", "BUILD_TESTS", "BUILD_EXAMPLES")


class LlamaCpp(HttpEngine):
    name = "llama.cpp"
    setting = (
        f"from llama-cpp-python {VERSION}, native build, Q8_0 with a bf16 tower, flash attention, over HTTP"
    )

    def set_up(self) -> Command:
        folder = self.workspace.folder(self.name)
        source = folder / f"llama_cpp_python-{VERSION}" / "vendor" / "llama.cpp"
        self._build(folder, source)
        decoder, tower = (folder / f"{self.checkpoint.name}-{part}.gguf" for part in ("decoder", "tower"))
        python = transformers_venv(self.workspace) / "python"
        convert: Command = [python, source / "convert_hf_to_gguf.py", self.checkpoint, "--outfile"]
        self.workspace.run_once(
            f"{self.name}-{self.checkpoint.name}",
            [*convert, decoder, "--outtype", "q8_0", *["--no-mtp"] * (self.model == MINICPM)],
            [*convert, tower, "--outtype", "bf16", "--mmproj"],
        )
        context = 12288 if self.model == MINICPM else max(4096, 2048 * self.slots)
        flags = f"--host {HOST} --port {self.port} --threads {THREADS} --ctx-size {context}"
        flags += f" --parallel {self.slots} --flash-attn on"
        flags += " --no-cache-prompt --cache-ram 0 --ctx-checkpoints 0" * (not self.caches)
        return [folder / "build/bin/llama-server", "--model", decoder, "--mmproj", tower, *flags.split()]

    def picture_parts(self, question: Question) -> list[Json]:
        """MiniCPM-V's template puts a newline after each picture, and llama.cpp leaves it out."""
        after = [text_part("\n")] if self.model == MINICPM else []
        return [part for picture in super().picture_parts(question) for part in (picture, *after)]

    def _build(self, folder: Path, source: Path) -> None:
        download = f"-m pip download --no-deps --no-binary llama-cpp-python llama-cpp-python=={VERSION}"
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *(f"-DLLAMA_{x}=OFF" for x in WITHOUT)]
        self.workspace.run_once(
            f"{self.name}-build",
            [sys.executable, *download.split(), "--dest", folder],
            ["tar", "-xzf", folder / f"llama_cpp_python-{VERSION}.tar.gz", "-C", folder],
            ["cmake", "-S", source, "-B", folder / "build", *options],
            ["cmake", "--build", folder / "build", f"-j{THREADS}", "--target", "llama-server"],
        )
