"""Which of the providers' devices this machine has, and which of them `--device` means."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import onnxruntime as ort

from flm_plugins.base import Device, ModelError, Options

from .providers import CPU, PROVIDERS, Provider


@dataclass(frozen=True)
class Target:
    """A device that is present."""

    provider: Provider
    options: Mapping[str, str]
    device: ort.OrtEpDevice | None = None
    """None for a provider that is built into the runtime."""
    emulated: bool = False

    @property
    def kind(self) -> str:
        return f"emulated {self.provider.kind}" if self.emulated else self.provider.kind

    def __str__(self) -> str:
        return f"the {self.kind} ({self.provider.name})"

    def caching_in(self, folder: Path) -> "Target":
        """For a provider that keeps its compiled graphs by itself."""
        cache = folder.resolve() / "cache"  # The vendor's files may be read-only, and are not ours to flush.
        cache.mkdir(exist_ok=True)
        if self.provider.cache == "cache_dir":
            return replace(self, options={**self.options, "cache_dir": str(cache)})
        try:  # OpenVINO's settings, for each of its devices.
            config = msgspec.json.decode(
                self.options.get("load_config", "{}"), type=dict[str, dict[str, Any]]
            )
        except msgspec.DecodeError as error:
            raise ModelError(
                f'load_config: {error}. Give JSON such as {{"NPU": {{"KEY": "VALUE"}}}}.'
            ) from None
        config.setdefault(self.provider.metadata["ov_device"], {})["CACHE_DIR"] = str(cache)
        return replace(self, options={**self.options, "load_config": msgspec.json.encode(config).decode()})

    def key(self) -> str:
        """Changes with all that a compiled graph depends on, other than the graph."""
        facts: list[object] = [ort.__version__, platform.processor(), self.kind, sorted(self.options.items())]
        if self.device and self.provider.plugin:
            hardware = self.device.device
            facts += [
                importlib.metadata.version(self.provider.plugin),
                hardware.vendor_id,
                hardware.device_id,
            ]
        if (config := Path(self.options.get("config_file", ""))).is_file():
            facts.append(config.read_bytes())
        return f"{self.provider.short_name}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class Candidates:
    targets: Sequence[Target] = ()
    required: bool = False
    """If so there is one target, and the CPU is no substitute."""


def candidate_devices(options: Options) -> Candidates:
    """`auto` offers every real accelerator, unless a precision is named: those are the CPU's."""
    wanted = options.device.strip().lower().removesuffix("executionprovider")
    if wanted in ("auto", "cpu"):
        if options.provider_options:
            raise ModelError("--provider-option needs a --device that names an accelerator or its provider.")
        if wanted == "cpu" or options.precision != "auto":
            return Candidates()
        return Candidates([target for target in map(_find, PROVIDERS) if isinstance(target, Target)])
    rows = [row for row in PROVIDERS if wanted in (row.kind, row.short_name)]
    if not rows:
        names = ", ".join(row.short_name for row in PROVIDERS)
        raise ModelError(f"There is no device {options.device!r}. Choose auto, cpu, npu, gpu, {names}.")
    reasons = ""
    for row in rows:
        found = _find(row, options.provider_options, emulate=wanted == row.short_name)
        if isinstance(found, Target):
            if reserved := set(row.reserved) & set(options.provider_options):
                raise ModelError(f"The option {min(reserved)} of {row.name} cannot be changed.")
            return Candidates(
                [replace(found, options={**found.options, **options.provider_options})], required=True
            )
        reasons += f"\n  {row.short_name}: {found}"
    raise ModelError(f"--device {options.device} was asked for, and none is present.{reasons}")


def listing() -> list[Device]:
    devices = [Device("cpu", CPU, True, f"onnxruntime {ort.__version__}")]
    for row in PROVIDERS:
        found = _find(row)
        note = found if isinstance(found, str) else f"--device {row.short_name}"
        devices.append(Device(row.kind, row.name, isinstance(found, Target), note))
    return devices


def _find(row: Provider, more: Mapping[str, str] | None = None, *, emulate: bool = False) -> Target | str:
    """The provider's device, or why there is none. The user's options, `more`, may say which device."""
    if row.plugin is None:
        if row.name not in ort.get_available_providers():
            return row.install
        return row.why_unusable({**row.options, **(more or {})}) or Target(row, row.options)
    if importlib.util.find_spec(row.plugin) is None:
        return row.install
    if emulate and row.emulator_switch:
        os.environ.setdefault(row.emulator_switch, "1")
    if failure := _register(row.name, row.plugin):
        return f"its library did not load: {failure}"
    devices = {
        device.device.type.name.lower(): device
        for device in reversed(ort.get_ep_devices())
        if device.ep_name == row.name and row.metadata.items() <= device.ep_metadata.items()
    }
    if row.kind in devices:
        return Target(row, row.options, devices[row.kind])
    if emulate and row.emulator is not None and "cpu" in devices:
        return Target(row, {**row.options, **row.emulator}, devices["cpu"], emulated=True)
    hint = "" if emulate or row.emulator is None else f"; --device {row.short_name} tries an emulator"
    return f"installed, and finds no {row.kind.upper()} or no driver for it{hint}"


@cache
def _register(name: str, plugin: str) -> str | None:
    """Load a plugin's library, once for the process. Return what went wrong."""
    try:
        ort.register_execution_provider_library(name, importlib.import_module(plugin).get_library_path())
    except Exception as error:  # ONNX Runtime's errors have no closer base class.
        return str(error)
    return None
