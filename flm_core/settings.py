"""The operator's choices. Each field defines its flag and its `FLM_*` variable, once.

Every command imports this module, so it must stay quick to import.
"""

# ruff: noqa: RUF009 (`_flag` returns a `dataclasses.field`)

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

import click
import platformdirs

from flm_plugins.base import Options, Precision, Reuse

DEFAULT_MODEL = "minicpm-v-4.7:1b"
MIB = 1 << 20

T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., Any])

_POSITIVE = {"type": click.IntRange(min=1), "metavar": "N"}
_MEBIBYTES = {"type": click.IntRange(min=0), "metavar": "MIB"}


class _Folder(click.Path):
    """A folder, where `~` works in a variable as it does in a shell."""

    def __init__(self, exists: bool) -> None:
        super().__init__(exists=exists, file_okay=False, resolve_path=True, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(Path(value).expanduser(), param, ctx)


class _OrDefault(click.IntRange):
    """FastFlowLM's launchers say -1 for the default."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        given: Any = param.default if param and str(value).strip() == "-1" else value
        return super().convert(given, param, ctx)


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.lower().replace(",", " ").split())


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ValueError(f"expected KEY=VALUE, found {text!r}")
    return key, value


def _flag(default: T, help: str, *aliases: str, **click_arguments: Any) -> T:
    return field(default=default, metadata={"aliases": aliases, "click": {"help": help, **click_arguments}})


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str | None = None
    """The model that the command names, or `FLM_MODEL`. None serves `DEFAULT_MODEL` if it can be had."""

    host: str = _flag("127.0.0.1", "Address to listen on.")
    port: int = _flag(
        52625, "Port to listen on.", "-p", type=_OrDefault(1, 65535), metavar="N", envvar="FLM_SERVE_PORT"
    )
    ctx_len: int = _flag(
        Options.ctx_len, "Most tokens in a prompt and its answer.", "-c", type=_OrDefault(1), metavar="N"
    )
    q_len: int = _flag(10, "Most requests that may wait.", "-q", type=click.IntRange(0, 1000), metavar="N")
    max_raw_frames: int = _flag(128, "Most raw and video frames in a request.", **_POSITIVE)
    max_raw_mb: int = _flag(128, "Most MiB of raw pixels in a request.", **_POSITIVE)
    allow_raw_path: Path | None = _flag(
        None, "Let requests name frame files inside this folder.", type=_Folder(exists=True)
    )
    allow_url_hosts: tuple[str, ...] = _flag(
        (), "Hosts that pictures and videos may be fetched from.", type=_names, metavar="A,B"
    )
    upload_timeout: float = _flag(
        30.0,
        "Drop a client that stalls or trickles this long.",
        type=click.FloatRange(0.1, 3600),
        metavar="SECONDS",
    )

    model_path: Path | None = _flag(None, "Where converted models are stored.", type=_Folder(exists=False))
    model_dir: Path | None = _flag(
        None, "Take MODEL from this checkpoint folder instead of the hub.", type=_Folder(exists=True)
    )
    precision: Precision = _flag(
        Options.precision, "Arithmetic of the model.", type=click.Choice(get_args(Precision), False)
    )
    reuse: Reuse = _flag(
        Options.reuse, "Encode only what changed in a video.", type=click.Choice(get_args(Reuse), False)
    )
    device: str = _flag(Options.device, "auto, cpu, npu, gpu or the name of a provider.")
    provider_option: tuple[tuple[str, str], ...] = _flag(
        (), "An option for the device's provider; repeatable.", type=_pair, multiple=True, metavar="KEY=VALUE"
    )
    threads: int | None = _flag(None, "Threads for the model; by default one per usable core.", **_POSITIVE)
    max_loaded_models: int = _flag(2, "Most models in memory at once.", **_POSITIVE)
    view_cache_mb: int = _flag(
        Options.view_cache_bytes // MIB, "Room for encoded pictures; 0 is off.", **_MEBIBYTES
    )
    key_frame_cache_mb: int = _flag(
        Options.key_frame_cache_bytes // MIB, "Room for the key frames of videos; 0 is off.", **_MEBIBYTES
    )
    prefix_cache_mb: int = _flag(
        Options.prefix_cache_bytes // MIB,
        "Room for prompts already read; 0 is off.",
        type=_OrDefault(0),
        metavar="MIB",
    )
    sequence_memory_mb: int = _flag(2048, "Room for the state of running answers.", **_MEBIBYTES)
    frame_store_mb: int = _flag(256, "Room for the pixels sent to /v1/frames.", **_MEBIBYTES)

    cors: bool = _flag(
        True,
        "1 admits pages on localhost, desktop apps and --cors-origins; 0 admits none.",
        type=bool,
        metavar="0|1",
    )
    cors_origins: tuple[str, ...] = _flag(
        (), "More origins whose pages may use the server, or *.", type=_names, metavar="A,B"
    )
    allowed_hosts: tuple[str, ...] = _flag(
        (), "Names that the server goes by, besides local ones.", type=_names, metavar="A,B"
    )
    api_key: str | None = _flag(None, "The bearer key that requests must carry.", metavar="KEY")

    @classmethod
    def from_env(cls, **given: Any) -> Self:
        """Read the `FLM_*` variables of the fields not given. A bad one raises `click.UsageError`."""
        unset = [name for name in FLAGS if name not in given]
        command = click.command()(options(*unset)(model_argument(lambda: None)))
        values = command.make_context("flm", []).params | given
        return cls(**{name: value for name, value in values.items() if value is not None})

    @classmethod
    def from_env_or_exit(cls) -> Self:
        """For where no click command is running to report a bad variable."""
        try:
            return cls.from_env()
        except click.UsageError as error:
            raise SystemExit(f"Error: {error.format_message()}") from None

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def store(self) -> Path:
        """A subfolder of our own, since FastFlowLM may use the same `FLM_MODEL_PATH`."""
        return (self.model_path or platformdirs.user_cache_path()) / "flm-frames"

    def model_options(self, *, named: bool = False) -> Options:
        """`named` is for the model that the command names, which alone may come from `--model-dir`."""
        return Options(
            store=self.store,
            model_dir=self.model_dir if named else None,
            ctx_len=self.ctx_len,
            precision=self.precision,
            reuse=self.reuse,
            device=self.device,
            provider_options=dict(self.provider_option),
            threads=self.threads,
            view_cache_bytes=self.view_cache_mb * MIB,
            key_frame_cache_bytes=self.key_frame_cache_mb * MIB,
            prefix_cache_bytes=self.prefix_cache_mb * MIB,
        )


FLAGS = {flag.name: flag for flag in fields(Settings) if flag.metadata}

model_argument = click.argument("model", required=False, envvar="FLM_MODEL")


def options(*names: str) -> Callable[[Command], Command]:
    """Give a command the flags of these fields. It passes their values on to `Settings.from_env`."""

    def decorate(command: Command) -> Command:
        for flag in (FLAGS[name] for name in reversed(names)):
            arguments = {"envvar": f"FLM_{flag.name.upper()}", "show_envvar": True, **flag.metadata["click"]}
            if flag.default not in (None, ()):
                arguments |= {"default": flag.default, "show_default": True}
            long_name = "--" + flag.name.replace("_", "-")
            command = click.option(*flag.metadata["aliases"], long_name, **arguments)(command)
        return command

    return decorate
