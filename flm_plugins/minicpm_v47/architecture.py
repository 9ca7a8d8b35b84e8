"""MiniCPM-V 4.7's parts, put together."""

from flm_plugins.base import Sampling
from flm_plugins.base.runtime.architecture import Architecture
from flm_plugins.base.runtime.checkpoint import Checkpoint
from flm_plugins.base.runtime.text import Dialect

from .decoder import Qwen35
from .layout import PLACEHOLDER
from .tool_format import XmlToolFormat
from .vision import MiniCpmVision

_GROUNDING_TAGS = frozenset(
    f"<{slash}{tag}>" for tag in ("ref", "box", "quad", "point") for slash in ("", "/")
)

DIALECT = Dialect(
    sampling=Sampling(temperature=0.7, top_p=0.95, top_k=100),  # The publisher's advice.
    picture_marker=PLACEHOLDER,
    plain_tokens=_GROUNDING_TAGS,
    tool_format=XmlToolFormat(),
)


def describe(checkpoint: Checkpoint) -> Architecture:
    config = checkpoint.config
    config.require("model_type", "minicpmv4_7")
    decoder = Qwen35(
        config["text_config"], "model.language_model", tied=config.get("tie_word_embeddings", False)
    )
    return Architecture(DIALECT, decoder, MiniCpmVision(config, checkpoint.json("preprocessor_config.json")))
