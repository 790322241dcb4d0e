"""Reading a pickle or a `torch.save` file from another codebase, without running any of it.

`torch.load` will not do: with `weights_only=True` it refuses a file for the objects in its training
state, and without, it runs them.
"""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from nlnet.errors import InputError
from nlnet.weights.peers.pickles import Sealed, SealedUnpickler, numpy_tensor

_WEIGHTS_KEYS = ("blobs", "model_state", "state_dict")
_OLD_TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # the first pickle of a file from before torch 1.6
_DTYPES = {
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


@dataclass(frozen=True)
class PeerFile:
    path: Path
    weights: dict[str, Tensor | None]  # by the source's names; None for what is no tensor
    contents: dict[Any, Any]  # the whole file, with its objects sealed


def read_peer_file(path: Path) -> PeerFile:
    try:
        with path.open("rb") as file:
            contents = _load(file)
        weights = next((contents[key] for key in _WEIGHTS_KEYS if key in contents), contents)
        tensors = {str(name): _tensor(value) for name, value in weights.items()}
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except Exception as error:  # damaged bytes can make an unpickler raise anything
        raise InputError(
            f"{path} is damaged, or is not a pickle or torch file of named tensors. "
            "Check the path, or download the file again."
        ) from error
    return PeerFile(path, tensors, contents)


@dataclass
class _Storage:
    """Torch keeps tensors' bytes outside the pickle, which refers to them by key."""

    type_name: str
    data: bytes = b""


class _TorchUnpickler(SealedUnpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storages: dict[str, _Storage] = {}

    def persistent_load(self, reference: Any) -> _Storage:
        _, storage_type, key, *_ = reference
        return self.storages.setdefault(key, _Storage(storage_type.name.replace(".cuda", "")))


def _load(file: IO[bytes]) -> Any:
    zipped = file.read(4) == b"PK\x03\x04"
    file.seek(0)
    if zipped:
        return _load_torch_zip(file)
    first = SealedUnpickler(file).load()
    return _load_old_torch(file) if first == _OLD_TORCH_MAGIC else first


def _load_torch_zip(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{folder}/data.pkl") as pickled:
            unpickler = _TorchUnpickler(pickled)
            contents = unpickler.load()
        for key, storage in unpickler.storages.items():
            storage.data = archive.read(f"{folder}/data/{key}")
    return contents


def _load_old_torch(file: IO[bytes]) -> Any:
    """Pickles of a version, the platform, the contents and the storages' keys; then their bytes."""
    for _ in range(2):
        SealedUnpickler(file).load()
    unpickler = _TorchUnpickler(file)
    contents = unpickler.load()
    for key in SealedUnpickler(file).load():
        storage = unpickler.storages[key]
        length = int.from_bytes(file.read(8), "little")
        storage.data = file.read(length * _DTYPES[storage.type_name].itemsize)
    return contents


def _tensor(value: object) -> Tensor | None:
    if not isinstance(value, Sealed):
        return None
    if value.name == "torch._utils._rebuild_parameter":
        return _tensor(value.args[0])
    if value.name != "torch._utils._rebuild_tensor_v2":
        return numpy_tensor(value)
    storage, offset, shape, strides, *_ = value.args
    values = torch.frombuffer(bytearray(storage.data), dtype=_DTYPES[storage.type_name])
    return values.as_strided(shape, strides, offset)
