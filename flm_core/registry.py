"""Finds the models that plugins offer, and resolves their names. Like the settings, quick to import."""

import logging
from collections.abc import Iterator
from importlib.metadata import EntryPoint, entry_points

import pluggy

from flm_plugins.base import ENTRY_POINT_GROUP, Model, hooks

from .settings import DEFAULT_MODEL, Settings

log = logging.getLogger(__name__)


class UnknownModel(LookupError):
    """No model has that name. The message lists those that exist."""


class DuplicateModel(Exception):
    """Two plugins offer one name, and picking either could give the wrong model's answers."""


class Registry:
    """One instance of every plugin's models, in the order of their names."""

    def __init__(self, settings: Settings) -> None:
        self.broken: dict[str, str] = {}
        """Plugins that could not be used, and why."""
        self._named = settings.model or DEFAULT_MODEL
        self._classes: dict[str, type[Model]] = {}
        self._plugins: dict[str, str] = {}
        for entry_point in entry_points(group=ENTRY_POINT_GROUP):
            self._discover(entry_point)

        named = self._full_name(self._named)
        self._models: dict[str, Model] = {}
        for name, model_class in sorted(self._classes.items()):
            try:
                self._models[name] = model_class(settings.model_options(named=name == named))
            except Exception as error:
                self._note_broken(self._plugins[name], error)

    def __iter__(self) -> Iterator[Model]:
        return iter(self._models.values())

    def find(self, name: str | None = None) -> Model:
        """Resolve `family:tag`, `family` or `prefix/family:tag`. No name means the model of the settings."""
        name = name or self._named
        if model := self._models.get(self._full_name(name)):
            return model
        known = ", ".join(model.name for model in self) or "none"
        raise UnknownModel(f"There is no model {name[:100]!r}. The models are: {known}.")

    def _full_name(self, name: str) -> str:
        name = name.strip().lower()
        if name in self._classes:
            return name
        name = name.rpartition("/")[2].removesuffix(":latest")  # Ollama's clients add that tag.
        family = (
            full
            for full, model_class in sorted(self._classes.items())
            if full.partition(":")[0] == name and not model_class.exact_name
        )
        return next(family, name)

    def _discover(self, entry_point: EntryPoint) -> None:
        plugin = f"{entry_point.name} ({entry_point.value})"
        # A manager for each plugin, so that a hook that raises cannot take the others' results with it.
        manager = pluggy.PluginManager("flm")
        manager.add_hookspecs(hooks)
        try:
            manager.register(entry_point.load())
            manager.check_pending()
            offered = [(cls.name.lower(), cls) for classes in manager.hook.flm_models() for cls in classes]
        except (Exception, SystemExit) as error:
            self._note_broken(plugin, error)
            return
        for name, model_class in offered:
            if name in self._classes:
                raise DuplicateModel(
                    f"The plugins {self._plugins[name]} and {plugin} both offer {name}. Uninstall one."
                )
            self._classes[name], self._plugins[name] = model_class, plugin

    def _note_broken(self, plugin: str, error: BaseException) -> None:
        self.broken[plugin] = f"{type(error).__name__}: {error}"
        log.debug("The plugin %s failed", plugin, exc_info=error)
