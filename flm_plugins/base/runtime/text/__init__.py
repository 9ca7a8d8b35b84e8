"""The text side of a language model: a request becomes token ids, and logits become events."""

from .answer import Answer
from .chat_format import ChatFormat
from .dialect import Dialect, ToolFormat
from .grammar import json_rule
from .strings import string_terminal

__all__ = ["Answer", "ChatFormat", "Dialect", "ToolFormat", "json_rule", "string_terminal"]
