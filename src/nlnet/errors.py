"""Errors that a user can fix. The command line prints them without a traceback."""

import re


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


def is_gpu_full(error: BaseException) -> bool:
    """Only torch's allocator raises `OutOfMemoryError`. CUDA, cuBLAS and cuDNN have their own."""
    words = r"(CUDA|HIP|MPS)\b.*out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED"
    return type(error).__name__ == "OutOfMemoryError" or bool(re.search(words, str(error)))
