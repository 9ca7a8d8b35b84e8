"""The two failures a plugin explains itself. Any other exception is a bug, and a plain 500."""


class RequestError(Exception):
    """The request cannot be answered as it stands. The client reads the message in a 400."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class ModelError(Exception):
    """The model cannot be fetched, converted or loaded.

    The operator reads the message in the terminal or the log. It may name files, so no client sees it.
    """
