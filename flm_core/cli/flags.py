"""Flags that several commands share, beside those of the settings."""

import os
import re
from collections.abc import Callable
from typing import Any

import click

from flm_plugins.base import Model

from ..registry import Registry
from ..settings import Command, Settings, options

model_flags = options("model_path", "model_dir", "precision", "reuse", "device", "provider_option", "threads")
json_flag = click.option("-j", "--json", "as_json", is_flag=True, help="Print JSON.")
url_flag = click.option("--url", envvar="FLM_URL", show_envvar=True, help="The address of a running server.")
key_flag = click.option("--api-key", envvar="FLM_API_KEY", show_envvar=True, help="The key that it asks for.")
model_flag = click.option("-m", "--model", help="By default, the model that the server was started with.")


def max_tokens_flag(default: int) -> Callable[[Command], Command]:
    return click.option(
        "--max-tokens", type=click.IntRange(min=1), default=default, show_default=True, help="Longest answer."
    )


def _rate(text: str) -> float:
    if not 0 < float(text) <= 1000:  # Unlike click's ranges, this also refuses nan.
        raise ValueError(f"expected a number above 0 and at most 1000, found {text}")
    return float(text)


def seconds(text: str | float) -> float:
    """A time as a player shows it, such as 1:02:03.5, or in seconds."""
    if not re.fullmatch(r"(\d{1,4}:){0,2}(\d{1,7}(\.\d*)?|\.\d+)s?", cleaned := str(text).strip()):
        raise ValueError(f"expected seconds, or a time such as 1:30, found {text!r}")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(cleaned.rstrip("s").split(":"))))


def fps_flag(help: str) -> Callable[[Command], Command]:
    return click.option("--fps", type=_rate, metavar="NUMBER", help=help)


def find_model(name: str | None, flags: dict[str, Any]) -> Model:
    return Registry(Settings.from_env(model=name, **flags)).find()


def _check_question(_context: click.Context, _parameter: click.Parameter, question: str) -> str:
    if os.path.isfile(question):  # noqa: PTH113 (`Path.is_file` raises at a long question)
        raise click.BadParameter(f"{question} is a file. The question comes last, in quotes.")
    return click.format_filename(question)  # Bytes that the locale could not decode cannot go into JSON.


question_argument = click.argument("question", callback=_check_question)
