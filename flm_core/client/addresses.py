"""Showing an address without its secrets."""

import re


def without_secrets(address: str) -> str:
    """Cameras take a password before an @, in the query, or as `password=...` in the path. Those go."""
    scheme, separator, rest = address.partition("://")
    if not separator:  # A file, or an address that was typed without its scheme.
        return re.sub(r"^[^\\]*?:[^\\].*@", "", address)
    if "@" in rest:
        before, _, rest = rest.rpartition("@")
        if re.search("[?=]", before):  # The @ may be inside a password that is still going on.
            return f"{scheme}://..."
    return f"{scheme}://{re.split(r'[?#;&]|/[^/?]*=', rest)[0]}"
