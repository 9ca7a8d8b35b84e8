"""A plugin that claims a name of the scripted plugin."""

from flm_plugins.base import Model, hookimpl


class Twin(Model):
    name = "scripted:all"

    def generate(self, request):
        yield "twin"


@hookimpl
def flm_models():
    return [Twin]
