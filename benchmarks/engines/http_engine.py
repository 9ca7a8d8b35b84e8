"""Engines that are timed from outside, through streamed chat completions."""

import json
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPResponse
from typing import Any

from flm_core.client.content import file_part, text_part, user

from ..material import Json, Question
from ..workspace import Workspace
from .engine import Engine, Timing

HOST = "127.0.0.1"


class HttpEngine(Engine):
    def __init__(self, workspace: Workspace, model: str, *, caches: bool = False, slots: int = 1) -> None:
        """`slots` is the number of requests that come at once, for an engine that must be told."""
        super().__init__(workspace, model)
        self.caches, self.slots = caches, slots

    @cached_property
    def port(self) -> int:
        with socket.create_server((HOST, 0)) as probe:
            return int(probe.getsockname()[1])

    def wait_until_ready(self) -> None:
        while self.process.poll() is None:
            with suppress(ConnectionError), closing(HTTPConnection(HOST, self.port)) as connection:
                connection.request("GET", "/health")
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.05)
        raise self.failure("did not start")

    def picture_parts(self, question: Question) -> list[Json]:
        # The peers enlarge a small photograph into many views, which we do only when asked.
        kind = ("image/jpeg", "high") if question.jpeg else ("image/png",)
        return [file_part(file, *kind) for file in question.files()]

    def ask(self, question: Question) -> Timing:
        message = user(*self.picture_parts(question), text_part(question.text))
        return self.chat([message], max_tokens=question.answer_tokens)

    def chat(self, messages: list[Json], **fields: Any) -> Timing:
        body = self.body(messages, **fields)
        start = time.perf_counter()
        arrivals, text = [], ""
        usage: Json = {}
        with self.send("/v1/chat/completions", body) as response:
            for chunk in self.chunks(response):
                usage = chunk.get("usage") or usage
                for choice in chunk["choices"]:
                    piece = choice["delta"].get("content") or choice["delta"].get("reasoning_content") or ""
                    text += piece
                    if piece or choice.get("finish_reason"):
                        arrivals.append(time.perf_counter() - start)
        return Timing(arrivals[0], arrivals[-1], usage["prompt_tokens"], usage["completion_tokens"], text)

    def body(self, messages: list[Json], **fields: Any) -> bytes:
        defaults = {
            "model": self.model,
            "max_tokens": 1,
            "temperature": 0,
            "ignore_eos": True,
            "chat_template_kwargs": {"enable_thinking": False},
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        return json.dumps({"messages": messages, **defaults, **fields}).encode()

    @contextmanager
    def send(self, route: str, body: bytes | None = None) -> Iterator[HTTPResponse]:
        """Leaving the block hangs up."""
        with closing(HTTPConnection(HOST, self.port)) as connection:
            connection.request("GET" if body is None else "POST", route, body)
            self.last_byte_sent = time.perf_counter()
            with connection.getresponse() as response:
                if response.status != 200:
                    raise self.failure(f"answered {response.status} {response.read().decode()}")
                yield response

    def chunks(self, response: HTTPResponse) -> Iterator[Json]:
        for line in response:
            if line.startswith(b"data: {"):
                chunk = json.loads(line.removeprefix(b"data: "))
                if "error" in chunk:
                    raise self.failure(f"failed with {chunk['error']}")
                yield chunk
