"""A toolkit for models that run on ONNX Runtime.

A plugin subclasses `OnnxModel` and describes its architecture with the blocks in `graphs`. The toolkit
then downloads, converts, measures, caches and runs it. Only the two names below are quick to import.
"""

import os

from .onnx_model import OnnxModel
from .source import Source

# Both libraries report usage unless told otherwise, and read the switch when they are first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

__all__ = ["OnnxModel", "Source"]
