"""Errors that a user can fix. The command line prints them without a traceback."""

import linecache
import re
import sysconfig
import traceback
from pathlib import Path

_LIBRARIES = (Path(__file__).parent, Path(sysconfig.get_path("stdlib")))
_MODULE_CALLS = ("_call_impl", "_wrapped_call_impl", "inner")  # between torch's `forward`s


class InputError(ValueError):
    """A bad option or file. The message names it and says what to do."""


class Diverged(InputError):
    """Training met numbers that are not finite. In tuning, such a trial loses to the others."""


class VideoError(InputError):
    """A video that cannot be read."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(str(path), reason)
        self.path = str(path)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def explained(error: BaseException) -> str | None:
    """The message for a mistake of the user's, or None for any other error.

    If their own code raised it or its cause, the message ends with the traceback from there on.
    """
    cause: BaseException | None = error.__cause__ if isinstance(error, InputError) else error
    while cause is not None and not users_line(cause):
        cause = cause.__cause__
    if cause is None:
        return str(error) if isinstance(error, InputError) else None

    frames = traceback.extract_tb(cause.__traceback__)
    first = next((n for n, frame in enumerate(frames) if _is_users(frame.filename)), len(frames))
    shown = [f for f in frames[first:] if _is_users(f.filename) or f.name not in _MODULE_CALLS]
    lines = traceback.format_list(shown) + traceback.format_exception_only(cause)
    message = error if isinstance(error, InputError) else f"Your code fails at {users_line(cause)}."
    return f"{message}\n{''.join(lines).rstrip()}"


def users_line(error: BaseException) -> str | None:
    """The last line of the user's own that `error` passed through, as in "lab.py, line 9"."""
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        lines.append((error.filename, error.lineno))
    theirs = [f"{file}, line {number}" for file, number in lines if _is_users(file)]
    return theirs[-1] if theirs else None


def _is_users(file: str) -> bool:
    """Compiled extensions and generated code name files that are not there."""
    path = Path(file)
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    is_library = is_installed or any(map(path.is_relative_to, _LIBRARIES))
    return not is_library and bool(linecache.getline(file, 1))


def is_gpu_full(error: BaseException) -> bool:
    """Only torch's allocator raises `OutOfMemoryError`. CUDA, cuBLAS and cuDNN have their own."""
    words = r"(CUDA|HIP|MPS)\b.*out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED"
    return type(error).__name__ == "OutOfMemoryError" or bool(re.search(words, str(error)))
