"""Makes `select` fail at a closed socket as it does on Windows, with an error that waitress lets through."""

import errno
import select

_select = select.select


def _as_on_windows(*arguments):
    try:
        return _select(*arguments)
    except OSError:
        raise OSError(errno.ENOTSOCK, "not a socket") from None


select.select = _as_on_windows
