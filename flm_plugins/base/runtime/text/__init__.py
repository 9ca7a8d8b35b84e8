"""The text side of a language model: a request becomes token ids, and logits become events."""

from .answer import Answer
from .chat import Chat
from .dialect import Dialect, ToolFormat
from .grammar import json_rule

__all__ = ["Answer", "Chat", "Dialect", "ToolFormat", "json_rule"]
