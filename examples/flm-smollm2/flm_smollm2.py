"""Serves SmolLM2 through the ONNX toolkit. docs/plugins.md walks through this file."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flm_plugins.base import Capabilities, Model, Sampling, hookimpl
from flm_plugins.base.runtime import OnnxModel, Source

if TYPE_CHECKING:
    from flm_plugins.base.runtime.architecture import Architecture
    from flm_plugins.base.runtime.checkpoint import Checkpoint


class SmolLm2(OnnxModel):
    name = "smollm2:135m"
    description = "SmolLM2 135M Instruct by Hugging Face"
    capabilities = Capabilities(logprobs=True, structured_output=True, continuation=True, scoring=True)
    source = Source(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
        files=(
            "config.json",
            "generation_config.json",
            "tokenizer.json",
            "tokenizer_config.json",
            "model.safetensors",
        ),
        weights_sha256="5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
    )

    def describe(self, checkpoint: Checkpoint) -> Architecture:
        # Imported here because every `flm` command imports every plugin, and few of them need numpy.
        from flm_plugins.base.runtime.architecture import Architecture
        from flm_plugins.base.runtime.graphs import Llama
        from flm_plugins.base.runtime.text import Dialect

        config = checkpoint.config
        config.require("model_type", "llama")
        dialect = Dialect(sampling=Sampling(temperature=0.2, top_p=0.9))
        return Architecture(dialect, Llama(config, "model", tied=config["tie_word_embeddings"]))


@hookimpl
def flm_models() -> list[type[Model]]:
    return [SmolLm2]
