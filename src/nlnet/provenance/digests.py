"""A run's code key: a digest of each part of the source that it uses, ours and the user's."""

import hashlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nlnet.console import warn_once
from nlnet.errors import InputError
from nlnet.models.build import BACKBONES
from nlnet.models.spec import ModelSpec
from nlnet.nn.registry import BLOCKS
from nlnet.plugins import module_of, sources_of
from nlnet.provenance import ours, users
from nlnet.provenance.syntax import digest_of
from nlnet.runs.identity import digest

Objects = Mapping[str, list[Any]]  # the classes and functions that each option names by _target_


def code_digests(spec: ModelSpec, plugins: list[str], objects: Objects) -> dict[str, str]:
    parts = ours.shared_part(ours.IMPORTED) | network_digests(spec, plugins)
    for option, things in objects.items():
        for thing in things:
            name = getattr(thing, "__name__", "a function")
            parts |= _users_part(f"{name} in {option}", thing, name, plugins)
    parts["the plugins"] = digest_of(users.effects_of(plugins))
    return parts


def clip_code(code: Mapping[str, str]) -> list[str]:
    """The digests of the user's code that can change a training clip's pixels."""
    return [code[part] for part in code if part.endswith(("recipe.transforms", "the plugins"))]


def network_digests(spec: ModelSpec, plugins: list[str]) -> dict[str, str]:
    """The parts that only this backbone and this block use."""
    parts = ours.backbone_parts(ours.IMPORTED, spec.arch)
    parts |= _users_part(f"the backbone {spec.arch}", BACKBONES[spec.arch], spec.arch, plugins)
    for kind in spec.kinds:
        if BLOCKS.module_of(kind).startswith("nlnet."):
            parts |= ours.block_part(ours.IMPORTED, kind)
        else:
            parts |= _users_part(f"the block {kind}", BLOCKS[kind], kind, plugins)
    return parts


def _users_part(part: str, thing: Any, name: str, plugins: list[str]) -> dict[str, str]:
    used = users.statements_behind(thing, name, plugins)
    if not used:
        return {}
    parts = {part: digest_of(used)}
    blocks = ours.names_of_blocks(ours.IMPORTED)
    if any(statement.mentions & blocks for statement in used):
        parts |= ours.block_part(ours.IMPORTED, name)
    return parts


def released_digests(spec: ModelSpec, plugins: list[str], objects: Objects) -> dict[str, str]:
    """The user's code as 0.3.0 recorded it, for comparing with the runs that it stored."""
    named = {"model.arch": [BACKBONES[spec.arch]], **objects}
    if spec.places:
        named["model.nl"] = [BLOCKS[kind] for kind in spec.kinds]
    parts = {}
    for option, things in named.items():
        digests = [_released_digest(thing, plugins) for thing in things]
        if any(digests):
            parts[option] = " ".join(filter(None, digests))
    return parts


def _released_digest(thing: Any, plugins: list[str]) -> str | None:
    if module_of(thing) != "__main__":
        sources = sources_of(thing, plugins)
        return digest(sources) if sources else None
    thing = getattr(thing, "func", thing)
    members = vars(thing).values() if inspect.isclass(thing) else [thing]
    try:
        return digest([inspect.getsource(each) for each in members if inspect.isfunction(each)])
    except OSError:  # typed at a prompt that keeps no source
        return None


def warn_of_edits(spec: ModelSpec, then: Mapping[str, str]) -> None:
    """`then` is a checkpoint's code. Someone may mean to try its weights under an edit."""
    now = network_digests(spec, spec.plugins) | released_digests(spec, spec.plugins, {})
    edited = [part for part in now if then.get(part, now[part]) != now[part]]
    if edited:
        warn_once(
            f"The code of {' and '.join(edited)} has been edited since this checkpoint was "
            "trained. If the edit changed the network, its weights no longer fit it."
        )


def check_imported_source_is_current() -> None:
    """A notebook would go on running nlnet as it was before an edit."""
    for file, text in ours.read_source().items():
        if ours.used_by(file) != ours.NO_RUN and ours.IMPORTED.get(file, text) != text:
            raise InputError(
                f"{ours.PACKAGE / file} has been edited since Python imported nlnet, so the old "
                "code would run. Restart Python, or the notebook's kernel."
            )


def weights_digest(source: str | None) -> str | None:
    """For a file that does not say how it was trained, and might be replaced at the same path."""
    if not source:
        return None
    path = Path(source).expanduser()
    if path.is_dir():  # a clone of a model's repository
        path /= "model.safetensors"
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
