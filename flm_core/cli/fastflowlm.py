"""FastFlowLM's flags that mean nothing here. They are accepted, so that its launchers start this server."""

from collections.abc import Callable

import click

from ..settings import Command

_NO_SUCH_MODEL = "there are no speech or embedding models"
_OWN_CACHE = "--prefix-cache-mb alone sizes that cache"
_REASONS = {
    ("--pmode",): "the system sets the power mode",
    ("--socket", "-s"): "--q-len sets how many requests may wait",
    ("--prefill-chunk-len", "--pcl"): "prompts are always read in short chunks",
    ("--img-pre-resize", "-r"): "each request chooses its pictures' detail",
    ("--preemption",): "short requests always overtake",
    ("--prefix-slots",): _OWN_CACHE,
    ("--prefix-min-gain",): _OWN_CACHE,
    ("--kv-cache-bits",): "--precision sets the arithmetic",
    ("--backend",): "--device chooses where a model runs",
    ("--asr", "-a"): _NO_SUCH_MODEL,
    ("--embed", "-e"): _NO_SUCH_MODEL,
}


def idle_flags(command: Command) -> Command:
    for names, reason in _REASONS.items():
        command = _idle(names, reason)(command)
    return _idle(("--quiet",), "there is no prompt to turn off", is_flag=True)(command)


def _idle(names: tuple[str, ...], reason: str, *, is_flag: bool = False) -> Callable[[Command], Command]:
    def note(context: click.Context, option: click.Parameter, _value: object) -> None:
        if context.get_parameter_source(option.name or "") is click.core.ParameterSource.COMMANDLINE:
            click.echo(f"Ignoring FastFlowLM's {names[0]}: {reason}.", err=True)

    return click.option(*names, is_flag=is_flag, hidden=True, expose_value=False, callback=note)
