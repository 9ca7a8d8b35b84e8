"""The bytes behind the `url` of a picture or a video."""

import re

from flm_plugins.base import RequestError

from .fetch import fetch
from .limits import Budget
from .raw import decode_base64

_DATA_URL = re.compile(r"data:[^,]{0,256}(,[^,]{0,256}?){0,8}?;\s?base64\s?,", re.IGNORECASE)
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/=_%\s-]+")
_VARIANTS = {
    **dict.fromkeys(" \t\r\n", ""),
    "-": "+",  # the URL-safe alphabet
    "_": "/",
    "%2B": "+",  # passed through a URL encoder
    "%2F": "/",
    "%3D": "=",
}


def read_url(url: str, budget: Budget) -> bytes:
    """Never a local file. A data URL's media type is ignored: clients get it wrong, so the bytes decide."""
    url = url.strip()
    if url[:8].lower().startswith(("http://", "https://")):
        return fetch(url, budget)
    if header := _DATA_URL.match(url):
        return _decode_leniently(url[header.end() :])
    if _BARE_BASE64.fullmatch(url[:256]):
        return _decode_leniently(url)
    raise RequestError(
        f"url starts with {url[:40]!a}; expected a data URL (data:image/png;base64,...) or bare base64. "
        "The server does not read local files"
    )


def _decode_leniently(text: str) -> bytes:
    """Unlike raw pixels, a file has a structure of its own to show whether it was read rightly."""
    for variant, plain in _VARIANTS.items():
        if variant[0] in text:
            text = text.replace(variant, plain)
    return decode_base64(text + "=" * (-len(text) % 4))
