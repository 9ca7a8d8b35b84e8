"""The file of `flm watch --config`. Its keys are the command's flags, and are checked as those are."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import click

Flags = dict[str, Any]

CAMERA_KEYS = (
    "source",
    "when",
    "fps",
    "live",
    "zone",
    "threshold",
    "hysteresis",
    "min_duration",
    "min_gap",
    "frame",
    "describe",
)
_SHARED_KEYS = ("url", "api_key", "model", "webhook", "mqtt", *CAMERA_KEYS[1:])


def read_cameras(path: Path, flags: Flags) -> tuple[Flags, dict[str, Flags]]:
    """The flags that all share, and each camera's by its name. The command line beats the file's top."""
    context = click.get_current_context()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        cameras = table.pop("cameras", None)
        if not cameras or not isinstance(cameras, dict):
            raise ValueError("cameras: expected at least one table such as [cameras.door]")
        typed = (
            name
            for name in flags
            if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        )
        shared = flags | _checked(table, _SHARED_KEYS, "") | {name: flags[name] for name in typed}
        return shared, {name: _camera(own, shared, f"cameras.{name}") for name, own in cameras.items()}
    except UnicodeError:
        raise click.UsageError(f"{path} is not UTF-8. Save it so.") from None
    except ValueError as error:
        raise click.UsageError(f"{path}: {error}") from None


def _camera(table: object, shared: Flags, key: str) -> Flags:
    if not isinstance(table, dict):
        raise ValueError(f"{key}: expected a table, such as [{key}] with a source under it")
    camera = shared | _checked(table, CAMERA_KEYS, f"{key}.")
    for needed in "source", "when":
        if not camera[needed] or camera[needed] == "-":
            raise ValueError(
                f"{key}.{needed}: expected {'an address or a file' if needed == 'source' else 'a question'}"
            )
    return camera


def _checked(table: Mapping[str, Any], known: Collection[str], prefix: str) -> Flags:
    context = click.get_current_context()
    parameters, checked = {each.name: each for each in context.command.params}, {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = (
                "it belongs above the first camera"
                if name in _SHARED_KEYS
                else f"did you mean {close[0]}?"
                if close
                else f"the keys are {', '.join(known)}"
            )
            raise ValueError(f"{prefix}{key}: no such key here; {hint}")
        parameter = parameters[name]
        values = value if isinstance(value, list) else [value]
        if name == "zone":
            values = [",".join(map(str, values))]
        if (len(values) != 1 and not parameter.multiple) or any(isinstance(v, dict | list) for v in values):
            raise ValueError(f"{prefix}{key}: expected a single value")
        texts = [str(each) for each in values]
        try:
            checked[name] = parameter.type_cast_value(context, texts if parameter.multiple else texts[0])
        except click.BadParameter as error:
            raise ValueError(f"{prefix}{key}: {error.message}") from None
    return checked
