"""A network as a safetensors file to give away: what is needed to use it, and nothing private.

Only what is named here is written, and only what is named here is read from a stranger's file.
"""

import json
import logging
import math
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from safetensors.torch import save
from torch import Tensor

from nlnet.errors import InputError
from nlnet.files import save_output
from nlnet.models.base import VideoModel
from nlnet.models.build import build
from nlnet.models.spec import ModelSpec
from nlnet.preprocessing import LONGEST_WINDOW, SHORTEST_WINDOW, Preprocessing

log = logging.getLogger(__name__)

KEY = "nlnet"  # in the file's metadata, where it holds a `Description` as JSON
FORMAT_VERSION = 1
# Far above the paper's largest protocol, 30 views of 128×256×256, and within a machine's memory.
LIMITS = {"frames": 1024, "stride": 10_000, "test_size": 2048, "test_clips": 100, "test_crops": 3}
MOST_PIXELS_A_CLIP, MOST_PIXELS_A_VIDEO = 2**25, 2**29
LONGEST_SPEC = 50_000  # characters


class Description(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    model: ModelSpec
    preprocessing: Preprocessing
    folder_fps: Annotated[float, Field(ge=0.001, le=100_000)]
    code: dict[str, str]
    checksum: int

    @field_validator("preprocessing")
    @classmethod
    def _check_clip(cls, clip: Preprocessing) -> Preprocessing:
        for key, most in LIMITS.items():
            if not 1 <= getattr(clip, key) <= most:
                raise ValueError(f"{key} must be from 1 to {most}")
        pixels = clip.frames * clip.test_size**2
        if pixels > MOST_PIXELS_A_CLIP or pixels * clip.test_clips > MOST_PIXELS_A_VIDEO:
            raise ValueError("its test views have too many pixels")
        if not (clip.fps is None or 0.001 <= clip.fps < math.inf):
            raise ValueError("fps must be 0.001 or more")
        if clip.sampling not in ("dense", "uniform", "pairs") or clip.test_crops == 2:
            raise ValueError("its sampling or its number of crops is unknown")
        if len(clip.mean) != 3 or len(clip.std) != 3 or min(clip.std) <= 0:
            raise ValueError("mean and std must have 3 values, and std none of 0 or less")
        if clip.levels and not -math.inf < clip.levels[0] < clip.levels[1] < math.inf:
            raise ValueError("levels must be black and white, with black below white")
        if clip.window is not None and not SHORTEST_WINDOW <= clip.window <= LONGEST_WINDOW:
            raise ValueError(f"window must be from {SHORTEST_WINDOW} to {LONGEST_WINDOW} seconds")
        return clip


def describe(model: VideoModel) -> dict[str, Any]:
    """What any exported file says of its network."""
    return {
        "class_names": model.class_names,
        "preprocessing": asdict(model.preprocessing),
        "model": asdict(_public_spec(model.spec)),
    }


def write_shared(model: VideoModel, folder_fps: float, code: Mapping[str, str], path: Path) -> None:
    _check_without_paths(model)
    # Safetensors takes no two tensors that share memory, and only the usual layout.
    usual = torch.contiguous_format
    state = {key: tensor.clone(memory_format=usual) for key, tensor in model.state_dict().items()}
    about = {
        "format_version": FORMAT_VERSION,
        **describe(model),
        "folder_fps": folder_fps,
        "code": dict(code),
        "checksum": _checksum(state),
    }
    text = json.dumps(about)
    try:
        _parse(json.loads(text))
    except ValueError as error:
        raise InputError(f"This network cannot be shared ({error}). Copy its checkpoint.") from None
    save_output(path, save(state, {KEY: text}))


def as_checkpoint(text: str, state: dict[str, Tensor], path: Path) -> dict[str, Any]:
    """A shared file's description and tensors, laid out as a checkpoint's contents."""
    try:
        about = json.loads(text)
        version = about["format_version"]
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"it has format {version}, and this reads up to {FORMAT_VERSION}")
        checked = _parse(about)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} describes no network that this nlnet can use ({reason}). Upgrade nlnet, or "
            "ask for the file to be exported again."
        ) from error
    if checked.checksum != _checksum(state):
        raise InputError(f"{path} is damaged: its weights are not those exported. Copy it again.")
    return {
        "format_version": 1,
        # Fields that this release does not know stay in, so that they are refused and not ignored.
        "model": about["model"] | asdict(checked.model),
        "preprocessing": about["preprocessing"] | asdict(checked.preprocessing),
        "class_names": about["class_names"],
        "state_dict": state,
        "origin": {"shared": True, "folder_fps": checked.folder_fps, "code": checked.code},
    }


def _parse(about: dict[str, Any]) -> Description:
    if len(json.dumps(about["model"])) > LONGEST_SPEC:
        raise ValueError("model is too long")
    # A class's name comes from a folder's, and may hold bytes that pydantic takes for no text.
    names, rest = about["class_names"], json.dumps(about | {"class_names": None})
    try:
        checked = Description.model_validate_json(rest)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        raise ValueError(f"{'.'.join(map(str, problem['loc']))}: {reason}") from None
    if not 0 < (checked.model.train_crop or 1) <= LIMITS["test_size"]:
        raise ValueError(f"train_crop must be from 1 to {LIMITS['test_size']}")
    is_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not (is_text and 0 < len(names) == len(set(names)) == checked.model.num_classes):
        raise ValueError("class_names must give each class a name of its own")
    return checked


def _checksum(state: Mapping[str, Tensor]) -> int:
    """CRC-32 of the tensors' bytes in the order of their names. Safetensors has none."""
    value = 0
    for key in sorted(state):
        value = zlib.crc32(state[key].flatten().view(torch.uint8).numpy().data, value)
    return value


def _public_spec(spec: ModelSpec) -> ModelSpec:
    """An option of a block or backbone may name a file. Only the file's name is kept."""
    return replace(
        spec,
        arch_options=_without_folders(spec.arch_options),
        nl_options=_without_folders(spec.nl_options),
    )


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_folders(key): _without_folders(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_folders(each) for each in value]
    if isinstance(value, tuple):
        return tuple(_without_folders(each) for each in value)
    if isinstance(value, str) and _names_a_folder(value):
        return PureWindowsPath(value).name
    return value


def _names_a_folder(text: str) -> bool:
    """Whether it is a path with a folder in it. "t/h/w" and "timm/resnet50.tv_in1k" are not."""
    path = PureWindowsPath(text)  # which takes either kind of slash
    if len(path.parts) < 2 or re.match(r"(?!file:)\w\w+://", text):
        return False
    if path.anchor or re.match(r"~|\.\D|file:", text) or os.path.exists(text):
        return True
    ends_as_a_file = re.fullmatch(r"\.[A-Za-z]\w*", path.suffix) is not None
    return ends_as_a_file and len(path.parts) > 2


def _check_without_paths(model: VideoModel) -> None:
    """Refuse a network that would be another one, or none, once its options lose their folders."""
    public = _public_spec(model.spec)
    if public == model.spec:
        return
    private = []
    for field in ("arch_options", "nl_options"):
        for name, value in getattr(model.spec, field).items():
            if value != _without_folders(value):
                private.append(f"model.{field}.{name}={value}")
    options = ", ".join(private)
    refusal = InputError(
        f"This network cannot be shared: {options} would give away a path, and without the folder "
        "it is not the same network. Copy that file into the working folder and export again, or "
        "export to ONNX."
    )
    expected = _example_logits(model, model.spec)
    try:
        found = _example_logits(model, public)
    except Exception as error:  # the user's code may raise anything for a file that is not there
        raise refusal from error
    if not torch.equal(found, expected):
        raise refusal
    log.warning("Of %s, only the file's name is stored. Pass that file on too.", options)


@torch.no_grad()
def _example_logits(model: VideoModel, spec: ModelSpec) -> Tensor:
    """Of the network that `spec` describes, with the model's weights, for one clip of noise."""
    size = model.preprocessing.test_size
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        clip = torch.randn(1, 3, model.preprocessing.frames, size, size)
        network = build(spec).eval()
        network.load_state_dict(model.state_dict())
        return network(clip)
