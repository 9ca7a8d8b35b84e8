"""This server, under gunicorn."""

import hashlib
import json
import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from flm_core.client.content import png_part, predicates, raw_part, text_part, user, video_part
from tools.harness.server import FLM

from ..material import Frames, Json, Question
from ..workspace import MINICPM, Command, Workspace
from .http_engine import HOST, HttpEngine


@cache
def _pull(workspace: Workspace, name: str, cwd: Path, *arguments: str | Path) -> None:
    """Once in every run: it is quick when the model is prepared, and changed code may call for new graphs."""
    pull = partial(workspace.run, name, [*FLM, "pull", *arguments], cwd=cwd)
    if workspace.tiny:  # Once for all models is enough, as a server prepares a tiny one in a moment.
        workspace.once("pull", pull)
    else:
        pull()


class Flm(HttpEngine):
    name = "flm-frames"
    setting = "ONNX Runtime, over HTTP through gunicorn"
    flags: Sequence[str | Path] = ()
    """Further ones for `flm serve`. With `caches` and none of these, its flags are the defaults."""

    @property
    def store(self) -> Path:
        return self.workspace.root

    def set_up(self) -> Command:
        flags = ("--model-dir", self.checkpoint, "--model-path", self.store, *self.workspace.flags())
        _pull(self.workspace, self.name, self.cwd, self.model, *flags)
        command = [*FLM, "serve", self.model, *flags, "--host", HOST, "--port", str(self.port), *self.flags]
        if not self.caches:
            command += ["--view-cache-mb", "0", "--key-frame-cache-mb", "0", "--prefix-cache-mb", "0"]
        return command

    def picture_parts(self, question: Question) -> list[Json]:
        frames = question.frames
        if frames is None:
            return super().picture_parts(question)
        if self.model == MINICPM:
            return [raw_part(frames, video=True) if question.video else raw_part(frames)]
        if question.video:  # SmolVLM takes no raw frames. They are timed as those of `vtest.avi`.
            times = [number / 10 for number in range(len(frames))]
            return [video_part(frames, times, len(frames) / 10, raw=False)]
        return list(map(png_part, frames))

    def intake_seconds(self, question: Question) -> float:
        """From the last byte of the request to the model's first step, whose progress event ends it."""
        message = user(*self.picture_parts(question), text_part(question.text))
        with self.send("/v1/chat/completions", self.body([message], return_progress=True)) as response:
            next(chunk for chunk in self.chunks(response) if "prompt_progress" in chunk)
            return time.perf_counter() - self.last_byte_sent

    def push(self, frames: Frames) -> list[str]:
        query = urlencode({"model": self.model, "shape": ",".join(map(str, frames.shape))})
        return list(self._json(f"/v1/frames?{query}", frames.tobytes())["ids"])

    def decide(self, parts: list[Json], asked: Sequence[str]) -> list[float]:
        body = json.dumps({"model": self.model, "input": [user(*parts)], "questions": predicates(asked)})
        return [answer["probability"] for answer in self._json("/v1/decisions", body.encode())["answers"]]

    def views_encoded(self) -> int:
        return int(self._json("/health")["models"][self.model]["caches"]["views"]["misses"])

    def precision(self) -> str:
        """What `auto` chose, or the flags forced, in the words of /health."""
        facts = self._json("/health")["models"][self.model]["precision"]
        return "; ".join(f"`{key}` {value}" for key, value in facts.items())

    def decoding_counts(self) -> dict[str, int]:
        return dict(self._json("/health")["models"][self.model]["decoding"])

    def _json(self, route: str, body: bytes | None = None) -> Any:
        with self.send(route, body) as response:
            return json.load(response)


class Baseline(Flm):
    name = "baseline"
    setting = "another checkout of flm-frames, with the same flags and packages"

    @property
    def cwd(self) -> Path:
        """`python -m` imports from here, before any installed copy."""
        assert self.workspace.baseline
        return self.workspace.baseline

    @property
    def store(self) -> Path:
        """Its own, since each checkout deletes the conversions that are not in its format."""
        return self.workspace.folder(self.name, hashlib.sha256(bytes(self.cwd)).hexdigest()[:12])
