"""Reading and writing weight files safely."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from nlnet.errors import InputError
from nlnet.files import write_whole


def read_weights(path: Path) -> dict[str, Any]:
    """The contents of a torch or safetensors file. No code in the file is run."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    try:
        if path.suffix == ".safetensors":
            contents = load_file(path)
        else:
            _check_sums(path)
            contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # which one depends on where in the file the damage lies
        raise InputError(
            f"{path} is damaged, or holds more than tensors and plain values. Copy it again, "
            "or convert another codebase's checkpoint with `nlnet import`."
        ) from error
    if not isinstance(contents, dict):
        raise InputError(f"{path} holds no named tensors. Give a checkpoint or a state dict.")
    return contents


def _check_sums(path: Path) -> None:
    """Torch writes a zip with checksums, but never reads them. Python's reader does."""
    if zipfile.is_zipfile(path):  # as files are since torch 1.6
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if entry.CRC:  # torch can be told to write none
                    archive.read(entry)


def write_weights(contents: Mapping[str, Any], path: Path) -> None:
    # Writing to the file itself, torch would report a full disk as a fault of its own.
    torch.save(contents, serialised := io.BytesIO())
    write_whole(path, serialised.getbuffer())


def load_exactly(
    model: nn.Module, state: Mapping[str, Tensor], source: object, *, new: tuple[str, ...] = ()
) -> None:
    """Load `state`, which must fill every tensor but those under the `new` prefixes."""
    own = model.state_dict()
    needed = [key for key in own if not key.startswith(new)]
    faults = {
        # Old files have no batch counters, which do not affect the output.
        "missing": [k for k in needed if k not in state and not k.endswith("num_batches_tracked")],
        "unexpected": [k for k in state if k not in needed],
        "of another shape": [k for k in needed if k in state and state[k].shape != own[k].shape],
    }
    found = [
        f"{len(keys)} tensors {fault} (such as {keys[0]})" for fault, keys in faults.items() if keys
    ]
    if found:
        raise InputError(
            f"{source} does not fit this network: {'; '.join(found)}. "
            "Choose the model that these weights were made for."
        )
    model.load_state_dict(own | dict(state))
