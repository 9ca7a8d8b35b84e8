"""The one hook."""

from collections.abc import Iterable

import pluggy

from .model import Model

ENTRY_POINT_GROUP = "flm.plugins"

hookspec = pluggy.HookspecMarker("flm")
hookimpl = pluggy.HookimplMarker("flm")


@hookspec
def flm_models() -> Iterable[type[Model]]:
    """Return this plugin's model classes. Every command calls it, so leave heavy imports for later."""
    raise NotImplementedError
