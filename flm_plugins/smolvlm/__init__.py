"""SmolVLM, a small model that describes photographs well, and SmolVLM2, which was also trained on video."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from flm_plugins.base import Capabilities, Model, hookimpl
from flm_plugins.base.runtime import OnnxModel, Source

if TYPE_CHECKING:
    from flm_plugins.base.runtime.architecture import Architecture
    from flm_plugins.base.runtime.checkpoint import Checkpoint


class SmolVlm(OnnxModel):
    name = "smolvlm:256m"
    description = "SmolVLM 256M Instruct by Hugging Face"
    capabilities = Capabilities(
        vision=True, logprobs=True, structured_output=True, continuation=True, scoring=True
    )
    source: ClassVar[Source] = Source(
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        revision="d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
        files=(
            "config.json",
            "generation_config.json",
            "preprocessor_config.json",
            "chat_template.json",
            "tokenizer.json",
            "model.safetensors",
        ),
        weights_sha256="74dea5904032e5ae99a2e0eef5179e6ac0f1dedc3ab0c7c2a5d4d387c843203e",
    )

    def describe(self, checkpoint: Checkpoint) -> Architecture:
        from .architecture import describe

        return describe(checkpoint, "idefics3")


class SmolVlm2(SmolVlm):
    name = "smolvlm2:500m"
    description = "SmolVLM2 500M Video Instruct by Hugging Face"
    capabilities = replace(SmolVlm.capabilities, video=True)
    source = replace(
        SmolVlm.source,
        repository="HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
        revision="4cde9d208e19519c36917aa170fffc7e381aa0ad",
        weights_sha256="b9bfd456c9472c0acd5719d6e514c4b859891af205ee1a736552fd3497b8b0c3",
    )

    def describe(self, checkpoint: Checkpoint) -> Architecture:
        from .architecture import describe

        return describe(checkpoint, "smolvlm")


@hookimpl
def flm_models() -> list[type[Model]]:
    return [SmolVlm, SmolVlm2]
