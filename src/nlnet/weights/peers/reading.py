"""Reading a pickle or a `torch.save` file from another codebase, without running any of it.

`torch.load` will not do: with `weights_only=True` it refuses a file for the objects in its training
state, and without, it runs them. Here every class or function in a pickle becomes an inert
`Pickled` of its name and arguments, and our own code makes tensors from those.
"""

import gzip
import io
import pickle
import tarfile
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from nlnet.errors import InputError

_WEIGHTS_KEYS = ("blobs", "model_state", "state_dict")
_OLD_TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # the first pickle of a file from before torch 1.6
_DTYPES = torch.storage._storage_type_to_dtype_map()  # by names such as FloatStorage


@dataclass(frozen=True)
class PeerFile:
    path: Path
    weights: dict[str, Tensor | None]  # by the source's names; None for what is no tensor
    contents: dict[Any, Any]  # the whole file, with its objects as records


def read_peer_file(path: Path) -> PeerFile:
    try:
        contents = _load(_unpacked(path))
        weights = next((contents[key] for key in _WEIGHTS_KEYS if key in contents), contents)
        tensors = {str(name): _tensor(value) for name, value in weights.items()}
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except Exception as error:  # damaged bytes can make an unpickler raise anything
        raise InputError(
            f"{path} is damaged, or is not a pickle or torch file of named tensors. "
            "Check the path, or download the file again."
        ) from error
    return PeerFile(path, tensors, contents)


def _unpacked(path: Path) -> bytes:
    """PySlowFast has published a gzipped tar under a name that ends in .pkl."""
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    if data[257:262] != b"ustar":
        return data
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        files = [item for item in archive if item.isfile() and Path(item.name).name[0] != "."]
    if len(files) > 1:
        raise InputError(
            f"{path} is an archive of {', '.join(item.name for item in files)}. "
            "Unpack it with `tar -xf`, and give one of those."
        )
    return data[files[0].offset_data :][: files[0].size]


class Pickled:
    """An object as the file describes it: `name(*args)`, given `state`."""

    name = ""
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> "Pickled":
        record = super().__new__(cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _discard(self, *_: Any) -> None:
        """Training state may be a subclass of dict, list or set, which a pickle fills."""

    __setitem__ = append = extend = add = _discard


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        # Latin-1 keeps every byte of the strings in which Python 2 stored arrays.
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, tuple[torch.dtype, bytearray]] = {}

    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("Pickled", (Pickled,), {"name": f"{module}.{name}"})

    def persistent_load(self, reference: Any) -> tuple[torch.dtype, bytearray]:
        """Torch keeps tensors' bytes outside the pickle, so `_load` fills them in afterwards."""
        _, storage, key, *_ = reference
        dtype = _DTYPES.get(storage.name.split(".")[-1], torch.uint8)
        return self.storages.setdefault(key, (dtype, bytearray()))


def _load(stored: bytes) -> Any:
    file = io.BytesIO(stored)
    if stored.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        folder = archive.namelist()[0].partition("/")[0]
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{folder}/data.pkl")))
        contents = unpickler.load()
        for key, (_, data) in unpickler.storages.items():
            data.extend(archive.read(f"{folder}/data/{key}"))
    elif (contents := _Unpickler(file).load()) == _OLD_TORCH_MAGIC:
        # Pickles of a version, the platform, the contents and the storages' keys; then their bytes.
        unpicklers = [_Unpickler(file) for _ in range(4)]
        _, _, contents, keys = (unpickler.load() for unpickler in unpicklers)
        for dtype, data in (unpicklers[2].storages[key] for key in keys):
            data.extend(file.read(int.from_bytes(file.read(8), "little") * dtype.itemsize))
    return contents


def _tensor(value: object) -> Tensor | None:
    if not isinstance(value, Pickled):
        return None
    if value.name == "torch._utils._rebuild_parameter":
        return _tensor(value.args[0])
    if value.name != "torch._utils._rebuild_tensor_v2":
        return _numpy_tensor(value)
    (dtype, data), offset, shape, strides, *_ = value.args
    return torch.frombuffer(data, dtype=dtype).as_strided(shape, strides, offset)


def _numpy_tensor(record: Pickled) -> Tensor | None:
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
    if isinstance(data, Pickled):  # Python 3 writes bytes as encode(text) up to protocol 2
        data = data.args[0]
    if isinstance(data, str):
        data = data.encode("latin1")
    values = np.frombuffer(data, byte_order + code).astype(code)
    return torch.from_numpy(values.reshape(shape, order="F" if order == "F" else "C"))
