"""Unpickling that imports nothing and calls nothing that the file names.

Every class or function in a pickle becomes a `Sealed` record of its name and arguments. Arrays
are then made from those records by our own code, so not even NumPy runs on a file's say-so.
"""

import pickle
from collections import OrderedDict
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor


class Sealed:
    """An object as the file describes it: `name(*args)`, given `state`."""

    name = ""
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> "Sealed":
        record = super().__new__(cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _discard(self, *_: Any) -> None:
        """Training state may be a subclass of dict, list or set, which a pickle fills."""

    __setitem__ = append = extend = add = _discard


class SealedUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        # Latin-1 keeps every byte of the strings in which Python 2 stored arrays.
        super().__init__(file, encoding="latin1")

    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("Sealed", (Sealed,), {"name": f"{module}.{name}"})


def numpy_tensor(record: Sealed) -> Tensor | None:
    """The values of a pickled NumPy array, or None if the record is anything else."""
    name = record.name.replace("numpy._core.", "numpy.core.")  # renamed in NumPy 2
    if name == "numpy.core.multiarray._reconstruct":
        _, shape, dtype, fortran, data = record.state
        order = "F" if fortran else "C"
    elif name == "numpy.core.numeric._frombuffer":  # pickle protocol 5
        data, dtype, shape, order = record.args
    else:
        return None

    code, byte_order = dtype.args[0], dtype.state[1]
    if code not in ("f2", "f4", "f8", "i4", "i8"):
        return None
    if isinstance(data, Sealed):  # Python 3 writes bytes as encode(text) up to protocol 2
        data = data.args[0]
    if isinstance(data, str):
        data = data.encode("latin1")
    values = np.frombuffer(data, byte_order + code).astype(code)
    return torch.from_numpy(values.reshape(shape, order="F" if order == "F" else "C"))
