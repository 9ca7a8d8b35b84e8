"""What the tests share: real servers, and the parts of requests."""

from .parts import chunks_of, content_of, image_part, raw_part, text_part
from .server import HTTP_SERVERS, ROOT, TOY, Server, free_port, plugin_env, reply_on, wait_until

__all__ = [
    "HTTP_SERVERS",
    "ROOT",
    "TOY",
    "Server",
    "chunks_of",
    "content_of",
    "free_port",
    "image_part",
    "plugin_env",
    "raw_part",
    "reply_on",
    "text_part",
    "wait_until",
]
