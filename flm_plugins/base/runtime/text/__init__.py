"""The text side of a language model: a request becomes token ids, and logits become events."""

from .answer import Answer
from .chat_format import ChatFormat
from .dialect import Dialect, ToolFormat
from .grammar import can_enforce, json_rule

__all__ = ["Answer", "ChatFormat", "Dialect", "ToolFormat", "can_enforce", "json_rule"]
