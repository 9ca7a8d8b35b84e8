"""This server, under gunicorn."""

import json
import sys
import time
from typing import Any
from urllib.parse import urlencode

from flm_core.client.content import predicates, raw_part, text_part, user

from ..material import Frames, Json, Question
from ..workspace import Command, Workspace
from .http_engine import HOST, HttpEngine


class Flm(HttpEngine):
    name = "flm-frames"
    setting = "ONNX Runtime, over HTTP through gunicorn"

    def __init__(self, workspace: Workspace, model: str, *, caches: bool = False) -> None:
        super().__init__(workspace, model)
        self.caches = caches

    def set_up(self) -> Command:
        # Every time: it is quick once the model is prepared, and changed code may call for new graphs.
        flags: Command = ["--model-dir", self.checkpoint, "--precision", self.workspace.precision]
        flags += ["--model-path", self.workspace.root, "--reuse", self.workspace.reuse]
        flm: Command = [sys.executable, "-m", "flm_core"]
        self.workspace.run(self.name, [*flm, "pull", self.model, *flags])
        flags += ["--host", HOST, "--port", str(self.port), "--max-raw-frames", "256"]
        flags += ["--allow-raw-path", self.workspace.folder("scratch")]
        if not self.caches:
            flags += ["--view-cache-mb", "0", "--key-frame-cache-mb", "0", "--prefix-cache-mb", "0"]
        return [*flm, "serve", self.model, *flags]

    def picture_parts(self, question: Question) -> list[Json]:
        if question.frames is None:
            return super().picture_parts(question)
        return [raw_part(question.frames, video=question.video)]

    def intake_seconds(self, question: Question) -> float:
        """From the last byte of the request to the model's first step, whose progress event ends it."""
        message = user(*self.picture_parts(question), text_part(question.text))
        with self.send("/v1/chat/completions", self.body([message], return_progress=True)) as response:
            next(chunk for chunk in self.chunks(response) if "prompt_progress" in chunk)
            return time.perf_counter() - self.last_byte_sent

    def push(self, frames: Frames) -> list[str]:
        query = urlencode({"model": self.model, "shape": ",".join(map(str, frames.shape))})
        return list(self._json(f"/v1/frames?{query}", frames.tobytes())["ids"])

    def decide(self, parts: list[Json], asked: list[str]) -> list[float]:
        body = json.dumps({"model": self.model, "input": [user(*parts)], "questions": predicates(asked)})
        return [answer["probability"] for answer in self._json("/v1/decisions", body.encode())["answers"]]

    def views_encoded(self) -> int:
        return int(self._json("/health")["models"][self.model]["caches"]["views"]["misses"])

    def decoding_counts(self) -> dict[str, int]:
        return dict(self._json("/health")["models"][self.model]["decoding"])

    def _json(self, route: str, body: bytes | None = None) -> Any:
        with self.send(route, body) as response:
            return json.load(response)
