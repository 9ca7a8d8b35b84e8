"""The operator's choices, as a model receives them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Precision = Literal["auto", "int8", "int8-block", "fp32"]
Reuse = Literal["auto", "on", "off"]


@dataclass(frozen=True, kw_only=True)
class Options:
    store: Path
    """Where models keep what they derive. All share it, so each keeps to a subfolder."""
    model_dir: Path | None = None
    """A checkpoint folder to use in place of the hub. Set only for the model that the command names."""
    ctx_len: int = 32768
    """The most tokens that a prompt and its answer may hold together."""
    precision: Precision = "auto"
    reuse: Reuse = "auto"
    """Whether to encode only where a frame differs from its `key_frame`. `auto` does if that proves close."""
    device: str = "auto"
    """`auto`, `cpu`, `npu`, `gpu` or the name of a provider."""
    provider_options: Mapping[str, str] = field(default_factory=dict)
    threads: int | None = None
    """None stands for the cores that this process may use."""
    view_cache_bytes: int = 256 << 20
    """Room for the embeddings of pictures; 0 keeps none."""
    key_frame_cache_bytes: int = 256 << 20
    """Room for the state of videos' key frames; 0 keeps none."""
    prefix_cache_bytes: int = 768 << 20
    """Room for the decoder's state after prompts; 0 keeps none."""
