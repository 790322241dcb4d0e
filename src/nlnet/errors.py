"""Errors that a user can fix. The command line prints them without a traceback."""


class InputError(ValueError):
    """A bad option or file. The message names it and says what to do."""


class VideoError(InputError):
    """A video that cannot be read."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(str(path), reason)
        self.path = str(path)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"
