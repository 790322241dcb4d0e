"""Reading and writing weight files safely, here or on Hugging Face."""

import copy
import io
import logging
import re
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from nlnet.errors import InputError
from nlnet.files import write_whole
from nlnet.weights import sharing

log = logging.getLogger(__name__)

HUB, HUB_FILE = "hf:", "model.safetensors"
HUB_ADDRESS = re.compile(
    r"(?:(?:hf:)?(?:https?:/+)?(?:www\.)?(?:huggingface|hf)\.co/|hf[-_]hub:|hf:/+)([\w.-]+/[\w.-]+)"
)


def read_weights(path: Path, only: Collection[str] = ()) -> dict[str, Any]:
    """The contents of a torch or safetensors file, or of hf:owner/name. No code in it is run.

    Of a torch file, `only` these entries are wanted, and the others never fill memory.
    """
    file = download(path.as_posix()) if str(path).startswith(HUB) else path
    if not file.is_file():
        _refuse_address(path.as_posix())
        raise InputError(f"{path}: no such file. Check the path.")
    description = None
    try:
        if _is_safetensors(file):
            with safe_open(file, "pt") as opened:  # which maps the file, and reads nothing yet
                description = (opened.metadata() or {}).get(sharing.KEY)
                contents = {key: opened.get_tensor(key) for key in opened.keys()}  # noqa: SIM118
        else:
            mapped = _check_zip(file) and bool(only)
            contents = torch.load(file, map_location="cpu", weights_only=True, mmap=mapped)
            if only and isinstance(contents, dict):  # copied, since a run may replace its file
                contents = copy.deepcopy({key: contents[key] for key in only if key in contents})
    except Exception as error:  # which one depends on where in the file the damage lies
        raise InputError(
            f"{file} is damaged, or holds more than tensors and plain values. Copy it again, "
            "or convert another codebase's checkpoint with `nlnet import`."
        ) from error
    if not isinstance(contents, dict):
        raise InputError(f"{path} holds no named tensors. Give a checkpoint or a state dict.")
    return contents if description is None else sharing.as_checkpoint(description, contents, file)


def _refuse_address(source: str) -> None:
    """A web address, as people paste it. A path has made its // one slash."""
    if match := HUB_ADDRESS.match(source):
        name = match[1]
        if name.startswith("timm/"):
            remedy = f"Write model.pretrained={name}."
        else:
            remedy = (
                f"Write hf:{name} for a model that `nlnet export` made, or "
                f"model.pretrained={name} for an image network's weights."
            )
        raise InputError(f"The model {name} is given as an address on Hugging Face. {remedy}")
    if re.match("https?:/", source):
        raise InputError(
            "Weights are not read from a web address. Download them, and give the file."
        )


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:  # a download may have lost its suffix
        return file.read(9)[8:] == b"{"


def _check_zip(path: Path) -> bool:
    """Whether the tensors can be mapped. Torch writes checksums, but never reads them; we do."""
    if not zipfile.is_zipfile(path):  # as files are since torch 1.6
        return False
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as part:
                while entry.CRC and part.read(2**18):  # torch can be told to write none
                    pass
        return all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())


def pinned(source: str) -> str:
    """hf:owner/name with the commit that it stands for now. Any other source stays as it is."""
    if not source.startswith(HUB):
        return source
    return f"{source.partition('@')[0]}@{download(source).parent.name}"


def download(source: str) -> Path:
    """The shared file at hf:owner/name[@revision]. Once in the cache, it needs no network."""
    _refuse_address(source)
    match = re.fullmatch(rf"{HUB}(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?", source)
    if match is None or ".." in source:
        raise InputError(f"{source} names no model. Write hf:owner/name or hf:owner/name@revision.")
    import huggingface_hub as hub
    from huggingface_hub import errors

    name, revision = match.groups()
    cached = hub.try_to_load_from_cache(name, HUB_FILE, revision=revision)
    try:
        if not isinstance(cached, str):  # the header tells at once of a wrong model or no network
            header = hub.parse_safetensors_file_metadata(name, HUB_FILE, revision=revision)
            if sharing.KEY not in (header.metadata or {}):
                raise errors.SafetensorsParsingError
        return Path(hub.hf_hub_download(name, HUB_FILE, revision=revision))
    except Exception as error:  # the client's errors share no base class
        match error:
            case errors.RepositoryNotFoundError():
                why = "is not on Hugging Face, or is closed to you. Check the name, or set HF_TOKEN"
            case errors.RevisionNotFoundError():
                why = "has no such revision. Give a branch, a tag or a commit"
            case errors.EntryNotFoundError() if not isinstance(error, FileNotFoundError):
                why = f"has no {HUB_FILE}. Its owner can make one with `nlnet export`"
            case errors.SafetensorsParsingError():
                why = (
                    "was not made by `nlnet export`. ImageNet weights are named without hf, and "
                    "a video model of transformers needs model=xclip, vjepa2 or videomae"
                )
            case _ if isinstance(cached, str):  # as behind a proxy that refuses
                log.warning("%s cannot be reached, so the cached copy is used.", source)
                return Path(cached)
            case _:
                why = (
                    f"could not be fetched from Hugging Face ({type(error).__name__}). Check the "
                    f"connection and HF_HUB_OFFLINE, or download its {HUB_FILE} and give that"
                )
        raise InputError(f"{source} {why}.") from error


def write_weights(contents: Mapping[str, Any], path: Path) -> None:
    # Writing to the file itself, torch would report a full disk as a fault of its own.
    torch.save(contents, serialised := io.BytesIO())
    write_whole(path, serialised.getbuffer())


def load_exactly(
    model: nn.Module, state: Mapping[str, Tensor], source: object, *, new: tuple[str, ...] = ()
) -> None:
    """Load `state`, which must fill every tensor but those under the `new` prefixes."""
    current = model.state_dict()
    check_fit(current, state, source, new)
    model.load_state_dict(current | dict(state))


def check_fit(
    current: Mapping[str, Tensor],
    state: Mapping[str, Tensor],
    source: object,
    new: tuple[str, ...] = (),
) -> None:
    needed = [key for key in current if not key.startswith(new)]
    faults = {
        # Old files have no batch counters, which do not affect the output.
        "missing": [k for k in needed if k not in state and not k.endswith("num_batches_tracked")],
        "unexpected": [k for k in state if k not in needed],
        "of another shape": [
            k for k in needed if k in state and state[k].shape != current[k].shape
        ],
    }
    found = [
        f"{len(keys)} tensors {fault} (such as {keys[0]})" for fault, keys in faults.items() if keys
    ]
    if found:
        raise InputError(
            f"{source} does not fit this network: {'; '.join(found)}. "
            "Choose the model that these weights were made for."
        )
