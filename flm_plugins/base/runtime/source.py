"""Where a checkpoint comes from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """Files at one commit of a repository on the Hugging Face hub."""

    repository: str
    revision: str
    files: tuple[str, ...]
    weights_sha256: str | None = None
    """Of `model.safetensors`."""
