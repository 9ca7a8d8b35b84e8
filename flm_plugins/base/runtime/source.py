"""Where a checkpoint comes from."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """A repository on the Hugging Face hub."""

    repository: str
    revision: str | None = None
    """A commit's hash gives every user the same files. By default, `main` as it stands when downloaded."""
    files: tuple[str, ...] = ()
    """By default, those of the usual files that the repository has."""
    weights_sha256: str | None = None
    """Of `model.safetensors`."""
    alternative: str | None = None
    """A model to suggest if this one cannot be downloaded."""

    @property
    def folder_name(self) -> str:
        named = self.revision or hashlib.sha256(self.repository.encode()).hexdigest()
        return f"checkpoint-{named[:12]}"
