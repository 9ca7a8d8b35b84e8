"""Where a checkpoint comes from."""

import hashlib
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """A repository on the Hugging Face hub."""

    repository: str
    revision: str = "main"
    """A branch is downloaded once, as it then stands. A commit's hash gives every user the same files."""
    files: tuple[str, ...] = ()
    """By default, those of the usual files that the repository has."""
    weights_sha256: str | None = None
    """Of `model.safetensors`."""

    @property
    def folder_name(self) -> str:
        named = hashlib.sha256(f"{self.repository} {self.revision}".encode()).hexdigest()
        return f"checkpoint-{(self.revision if re.fullmatch('[0-9a-f]{12,}', self.revision) else named)[:12]}"
