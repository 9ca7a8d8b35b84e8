"""Which precision each site of a graph has, and how deep a tower reuses key frames."""

import hashlib
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..weights import Dense

LADDER = ("int8", "int8-block", "fp32")
"""The precisions of the CPU, fastest first."""
KEYS = "keys"
"""The site that stands for a decoder's earlier keys and values."""


@dataclass(frozen=True)
class Recipe:
    """A site is the linear layers that share an input, one layer's attention in a tower, or `KEYS`."""

    scheme: str
    exceptions: dict[str, str] = field(default_factory=dict)
    reuse_layers: int | None = None
    """The most layers of a tower that may reuse a key frame. None leaves that to the model."""

    def __getitem__(self, site: str) -> str:
        return self.exceptions.get(site, self.scheme)

    def updated(self, schemes: Mapping[str, str]) -> "Recipe":
        sites = {**self.exceptions, **schemes}
        return Recipe(self.scheme, {site: its for site, its in sites.items() if its != self.scheme})

    def restated(self, sites: Iterable[str]) -> "Recipe":
        """The same for these sites, which are all that there are, with the commonest scheme as its own."""
        schemes = {site: self[site] for site in sites}
        return Recipe(statistics.mode(schemes.values())).updated(schemes)

    @property
    def label(self) -> str:
        return f"mostly {self.scheme}" if self.exceptions and self.scheme in LADDER else self.scheme

    @property
    def name(self) -> str:
        """For the folder that holds the graph."""
        digest = hashlib.sha256(repr(sorted(self.exceptions.items())).encode()).hexdigest()[:12]
        name = f"{self.scheme}-{digest}" if self.exceptions else self.scheme
        return name if self.reuse_layers is None else f"{name}-reuse-{self.reuse_layers}"


def site_of(layers: Sequence[Dense]) -> str:
    """The first of the layers that came from the checkpoint names them all."""
    return next((layer.name for layer in layers if layer.name), "unnamed")


def attention_site(output: Dense) -> str:
    """The module that holds the output projection."""
    return output.name.rpartition(".")[0]
