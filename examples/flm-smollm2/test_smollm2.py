"""Run `pytest` here once the package is installed. It downloads the model, about 270 MB."""

from flm_smollm2 import SmolLm2

from flm_plugins.base.testing import ModelContract


class TestSmolLm2(ModelContract):
    model_class = SmolLm2
