"""Flags that several commands share, beside those of the settings."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from flm_plugins.base import Model

from ..client.moments import Rule
from ..client.zone import Zone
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


def check_question(_context: click.Context, _parameter: click.Parameter, question: str | None) -> str | None:
    if question and os.path.isfile(question):  # noqa: PTH113 (`Path.is_file` raises at a long question)
        raise click.BadParameter(f"{question} is a file. The question comes last, in quotes.")
    # Bytes that the locale could not decode cannot go into JSON.
    return question and click.format_filename(question)


question_argument = click.argument("question", callback=check_question)


def _predicate(text: str) -> str:
    if not text.strip():
        raise ValueError("expected a question, such as 'Is there a person?'")
    return click.format_filename(text.strip())


def _probability(text: str) -> float:
    if not re.fullmatch(r"[\d.]+", str(text).strip()) or not 0 <= float(text) <= 1:
        raise ValueError(f"expected a number from 0 to 1, found {text}")
    return float(text)


def _schema(text: str) -> dict[str, Any]:
    try:
        schema = json.loads(text if text.lstrip().startswith("{") else Path(text).read_bytes())
    except OSError as error:
        raise ValueError(f"expected a JSON schema, or a file of one ({error.strerror})") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"the schema is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise ValueError("expected the schema to be a JSON object")
    return schema


when_flag = click.option(
    "--when",
    type=_predicate,
    multiple=True,
    metavar="QUESTION",
    help="A yes-or-no question about single frames; repeatable.",
)
schema_flag = click.option(
    "--schema", type=_schema, metavar="FILE|JSON", help="Hold answers to a JSON schema."
)
zone_flag = click.option(
    "--zone", type=Zone.parse, metavar="L,T,R,B", help="Look only here. The edges are fractions, from 0 to 1."
)
_RULE_FLAGS: dict[str, tuple[Callable[[str], float], str, str]] = {
    "threshold": (_probability, "0..1", "The probability at which the answer turns yes."),
    "hysteresis": (_probability, "0..1", "How far below that it turns no again."),
    "min_duration": (seconds, "SECONDS", "How long it must stay yes to count."),
    "min_gap": (seconds, "SECONDS", "How long it must stay no to end."),
}


def rule_flags(command: Command) -> Command:
    for name, (kind, metavar, text) in reversed(_RULE_FLAGS.items()):
        flag, default = "--" + name.replace("_", "-"), getattr(Rule, name)
        command = click.option(
            flag, type=kind, default=default, show_default=True, metavar=metavar, help=text
        )(command)
    return command


def take_rule(flags: dict[str, Any]) -> Rule:
    """Removes its flags."""
    return Rule(**{field.name: flags.pop(field.name) for field in fields(Rule)})


def refuse_flags(mode: str, *names: str) -> None:
    """Those of these that were typed would do nothing."""
    context = click.get_current_context()
    for each in context.command.params:
        if (
            each.name in names
            and context.get_parameter_source(each.name) is click.core.ParameterSource.COMMANDLINE
        ):
            shown = each.opts[-1] if isinstance(each, click.Option) else each.human_readable_name
            raise click.UsageError(f"{shown} does not go with {mode}.")
