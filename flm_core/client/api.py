"""The HTTP client behind `ask`, `watch`, `scan`, `run`, `bench` and the benchmarks."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote

import click
import httpx
import msgspec
from httpx_sse import EventSource

from flm_plugins.base import Report

from ..settings import DEFAULT_MODEL, Settings
from ..terminal import printable
from .addresses import without_secrets


class ServerError(click.ClickException):
    """The server refused or failed a request."""


class ServerAway(ServerError):
    """The server cannot be reached just now. Trying again later may work."""


@dataclass
class Reply:
    text: str = ""
    finish_reason: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    videos: list[dict[str, Any]] = field(default_factory=list)
    first_token_seconds: float = 0.0
    """Like `seconds`, from before the request was encoded and sent."""
    seconds: float = 0.0


class Client:
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        model: str | None = None,
        *,
        sticky: bool = True,
    ) -> None:
        """No `url` means where `flm serve` listens, and no `model` the one that the server started with.

        Behind a load balancer, a `sticky` client stays with the replica that has its frames cached.
        """
        root = _root_of(url) if url else _local_url()
        self.url = without_secrets(root)
        self._name = model
        self.patience = 600.0
        """Seconds to wait for a server that is silent, or says that it is busy."""
        headers = {"Content-Type": "application/json"} | (
            {"X-Session-ID": uuid.uuid4().hex} if sticky else {}
        )
        if api_key:
            headers["Authorization"] = f"Bearer {api_key}"
        try:
            self._http = http_client(
                root,
                base_url=root,
                headers={name.encode(): value.encode() for name, value in headers.items()},
            )
        except httpx.InvalidURL:
            raise ServerError(f"{self.url!r} is not a server's address.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def health(self) -> Any:
        with self._request("GET", "/health", accept=(200, 503)) as response:
            return msgspec.json.decode(response.read())

    @cached_property
    def model(self) -> Any:
        """The model's row of /v1/models."""
        name = quote(self._name or self.health().get("model") or DEFAULT_MODEL, safe=":/")
        with self._request("GET", f"/v1/models/{name}") as response:
            return msgspec.json.decode(response.read())

    @property
    def takes_raw(self) -> bool:
        return "raw_frames" in self.model["capabilities"]

    def ask(
        self,
        messages: Sequence[Mapping[str, Any]],
        report: Report = lambda *_: None,
        on_text: Callable[[str], None] = lambda _: None,
        **fields: Any,
    ) -> Reply:
        """Stream one answer. `fields` are those of the chat request, such as `max_tokens`."""
        streaming = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}
        body = {"model": self.model["id"], "messages": messages, **streaming, **fields}
        answer, started = Reply(), time.perf_counter()
        for chunk in self._stream(body):
            if progress := chunk.get("prompt_progress"):
                report("Reading the prompt", progress["processed"], progress["total"])
            answer.usage = chunk.get("usage") or answer.usage
            answer.videos = chunk.get("videos") or answer.videos
            for choice in chunk.get("choices", ()):
                answer.finish_reason = choice.get("finish_reason") or answer.finish_reason
                text = choice["delta"].get("content")
                if (text or answer.finish_reason) and not answer.first_token_seconds:
                    answer.first_token_seconds = time.perf_counter() - started
                if text:
                    answer.text += text
                    on_text(text)
        answer.seconds = time.perf_counter() - started
        return answer

    def decide(self, part: Mapping[str, Any], questions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """The answers of `/v1/decisions`."""
        shown = [{"role": "user", "content": [part]}]
        body = msgspec.json.encode({"model": self.model["id"], "input": shown, "questions": questions})
        with self._request("POST", "/v1/decisions", body) as response:
            return list(msgspec.json.decode(response.read())["answers"])

    def _stream(self, body: Mapping[str, Any]) -> Iterator[Any]:
        with self._request("POST", "/v1/chat/completions", msgspec.json.encode(body)) as response:
            for event in EventSource(response).iter_sse():
                if event.data == "[DONE]":
                    return
                chunk = msgspec.json.decode(event.data or "{}")
                if "error" in chunk:
                    raise ServerError(printable(chunk["error"]["message"]))
                yield chunk
        raise ServerAway(f"The server at {self.url} stopped in the middle of an answer.")

    @contextmanager
    def _request(
        self, method: str, path: str, body: bytes | None = None, accept: Sequence[int] = (200,)
    ) -> Iterator[httpx.Response]:
        """Waits its turn while the server says that it is busy."""
        waited = 0
        try:
            while True:
                with self._http.stream(
                    method, path, content=body, timeout=httpx.Timeout(self.patience, connect=10)
                ) as response:
                    if response.status_code in accept:
                        yield response
                        return
                    message = _explain(response)
                    pause = response.headers.get("Retry-After", "")
                if not pause.isdecimal() or waited > self.patience:
                    raise (ServerAway if response.status_code in (502, 503, 504) else ServerError)(message)
                if not waited:
                    click.echo(f"Waiting: {message}", err=True)
                waited += max(1, int(pause))
                time.sleep(max(1, int(pause)))
        except httpx.HTTPError as error:
            hint = "Start one with `flm serve`, or give its address with --url."
            raise ServerAway(f"No answer from a server at {self.url} ({error}). {hint}") from None
        except msgspec.DecodeError:
            raise ServerError(f"What answers at {self.url} is not an flm-frames server.") from None


def http_client(url: str, **options: Any) -> httpx.Client:
    """A proxy from the environment cannot reach this machine."""
    return httpx.Client(trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"), **options)


def parsed_answer(text: str, warn: Callable[[str], None]) -> Any:
    """The JSON of an answer under a schema, or None if it was cut short."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        warn("An answer was cut short, and is not JSON. Raise --max-tokens.")
        return None


def _explain(response: httpx.Response) -> str:
    try:
        return printable(msgspec.json.decode(response.read())["error"]["message"])
    except (msgspec.DecodeError, LookupError, TypeError):
        return f"{response.url.path} was answered with HTTP {response.status_code}."


def _root_of(url: str) -> str:
    """People paste `host:port`, or the base URL that they give an OpenAI client."""
    url = url.strip().rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
    return url if "://" in url else f"http://{url}"


def _local_url() -> str:
    settings = Settings.from_env()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://{replace(settings, host=host).address}"
