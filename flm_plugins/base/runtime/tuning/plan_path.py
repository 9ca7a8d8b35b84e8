"""Where what was measured on this machine is stored."""

import hashlib
from pathlib import Path

import onnxruntime

from ..devices.cpu import cpu_features
from ..graphs.quantisation.rounding import saturates
from ..storage.conversions import Conversions
from .choice import BOUND


def plan_path(conversions: Conversions, kind: str, *wanted: object) -> Path:
    """Return a path that changes with whatever a measurement on this machine depends on."""
    facts = cpu_features(), saturates(), onnxruntime.__version__, BOUND, *wanted
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
    return conversions.folder / f"plan-{kind}-{key}" / "plan.json"
