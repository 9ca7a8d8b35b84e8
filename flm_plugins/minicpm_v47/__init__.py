"""MiniCPM-V 4.7: the model that takes raw frames, and a toy of the same architecture."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from flm_plugins.base import Capabilities, Model, hookimpl
from flm_plugins.base.runtime import OnnxModel, Source

if TYPE_CHECKING:
    from flm_plugins.base.runtime.architecture import Architecture
    from flm_plugins.base.runtime.checkpoint import Checkpoint


class MiniCpmV47(OnnxModel):
    name = "minicpm-v-4.7:1b"
    description = "MiniCPM-V 4.7 1B by OpenBMB"
    capabilities = Capabilities(
        vision=True,
        raw_frames=True,
        video=True,
        logprobs=True,
        thinking=True,
        tools=True,
        structured_output=True,
        continuation=True,
        scoring=True,
        downsample_4x=True,
        stack_frames=True,
        max_slice_nums=True,
    )
    source: ClassVar[Source | Path] = Source(
        "openbmb/MiniCPM-V-4.7-1B",
        revision="379f120c2ff3588e6e06559ec6b9ec15cc05114e",
        files=(
            "config.json",
            "generation_config.json",
            "preprocessor_config.json",
            "chat_template.jinja",
            "tokenizer.json",
            "model.safetensors",
        ),
        weights_sha256="8c4921ac83182c85190ad10c3aeb118d51e385d2d98ec13b88b514bbf6cac002",
        alternative="smolvlm2:500m",
    )

    def describe(self, checkpoint: Checkpoint) -> Architecture:
        from .architecture import describe

        return describe(checkpoint)


class Toy(MiniCpmV47):
    name = "minicpm-v-4.7:toy"
    exact_name = True
    description = "A toy for tests: it names the colours of up to four frames, and knows nothing else"
    source = Path(__file__).with_name("toy")

    def describe(self, checkpoint: Checkpoint) -> Architecture:
        from .architecture import TOY_DIALECT

        return replace(super().describe(checkpoint), dialect=TOY_DIALECT)


@hookimpl
def flm_models() -> list[type[Model]]:
    return [MiniCpmV47, Toy]
