"""MiniCPM-V 4.7's parts, put together."""

from dataclasses import replace

from flm_plugins.base import Sampling
from flm_plugins.base.runtime.architecture import Architecture
from flm_plugins.base.runtime.checkpoint import Checkpoint
from flm_plugins.base.runtime.text import Dialect

from .decoder import Qwen35
from .layout import PLACEHOLDER, VIDEO_PLACEHOLDER
from .tool_format import XmlToolFormat
from .vision import MiniCpmVision

_GROUNDING_TAGS = frozenset(
    f"<{slash}{tag}>" for tag in ("ref", "box", "quad", "point") for slash in ("", "/")
)

DIALECT = Dialect(
    # The filters are the publisher's advice. The penalty is FastFlowLM's, against lists that loop.
    sampling=Sampling(temperature=0.7, top_p=0.95, top_k=100, presence_penalty=1.5, repeat_last_n=64),
    picture_marker=PLACEHOLDER,
    video_marker=VIDEO_PLACEHOLDER,
    plain_tokens=_GROUNDING_TAGS,
    tool_format=XmlToolFormat(),
)
TOY_DIALECT = replace(DIALECT, sampling=replace(DIALECT.sampling, presence_penalty=0, repeat_last_n=-1))
"""The toy must say "red red" of two red frames."""


def describe(checkpoint: Checkpoint) -> Architecture:
    config = checkpoint.config
    config.require("model_type", "minicpmv4_7")
    decoder = Qwen35(
        config["text_config"], "model.language_model", tied=config.get("tie_word_embeddings", False)
    )
    return Architecture(DIALECT, decoder, MiniCpmVision(config, checkpoint.json("preprocessor_config.json")))
