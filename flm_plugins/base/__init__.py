"""Everything a model plugin needs. Importing it is quick: it loads neither numpy nor ONNX Runtime."""

from .batching import Batchable
from .errors import ModelError, RequestError
from .events import Event, Finish, Logprob, Progress, Scores, Token
from .hooks import ENTRY_POINT_GROUP, hookimpl
from .model import Capabilities, Check, Device, Model, Plan, Report
from .options import Options, Precision, Reuse
from .request import (
    DEFAULT_DOWNSAMPLE_MODE,
    MAX_DOCUMENT_SLICES,
    MAX_SLICES,
    MAX_STACK_FRAMES,
    PENALTY_FIELDS,
    DownsampleMode,
    Message,
    Picture,
    Question,
    Request,
    Sampling,
    Tool,
    ToolCall,
    Video,
)

__all__ = [
    "DEFAULT_DOWNSAMPLE_MODE",
    "ENTRY_POINT_GROUP",
    "MAX_DOCUMENT_SLICES",
    "MAX_SLICES",
    "MAX_STACK_FRAMES",
    "PENALTY_FIELDS",
    "Batchable",
    "Capabilities",
    "Check",
    "Device",
    "DownsampleMode",
    "Event",
    "Finish",
    "Logprob",
    "Message",
    "Model",
    "ModelError",
    "Options",
    "Picture",
    "Plan",
    "Precision",
    "Progress",
    "Question",
    "Report",
    "Request",
    "RequestError",
    "Reuse",
    "Sampling",
    "Scores",
    "Token",
    "Tool",
    "ToolCall",
    "Video",
    "hookimpl",
]
