"""A block's options, from what the user stated to the block's constructor.

Users type the five common ones as `nl_extent` and so on, and any other inside `nl_options`. A spec
stores each option once: a non-local block's five in those fields, and the rest in `nl_options`.
With a list of kinds, the five are for the paper's kinds, and `nl_options` has a section a kind.
"""

from collections.abc import Mapping
from typing import Any

from nlnet.models.geometry import GEOMETRIES
from nlnet.models.spec import ModelSpec, distinct_kinds
from nlnet.nn.options import CHOICES, KINDS, check_choice

BLOCK_OPTIONS = ("extent", "subsample", "scale", "norm", "position")  # a spec has nl_<name>


def fold_block_options(
    nl: str | list[str], stated: Mapping[str, Any], start: ModelSpec | None = None
) -> dict[str, Any]:
    """A spec's `nl_options` and its five `nl_<name>` fields, for the kind or kinds `nl`.

    `stated` is the user's values by field, where None is unstated. Those come first, then the
    values of `start`, the network that a run starts from, and then the defaults.
    """
    common = {}
    for name in BLOCK_OPTIONS:
        if stated.get(f"nl_{name}") is not None:
            common[name] = stated[f"nl_{name}"]
    others = _options_by_kind(nl, stated.get("nl_options") or {}, start)

    fields: dict[str, Any] = {f"nl_{name}": None for name in BLOCK_OPTIONS}
    if others and others.keys().isdisjoint(KINDS):
        # Any other block gets nl_extent as its option `extent`, and is refused if it has none.
        others = {kind: options | common for kind, options in others.items()}
    else:
        for name in BLOCK_OPTIONS:
            field = f"nl_{name}"
            for kind in KINDS:
                if name in others.get(kind, ()):
                    raise ValueError(
                        f"nl_options has {name}. For nl={kind}, set model.{field} instead."
                    )
            if name in common:
                fields[field] = common[name]
            elif start and getattr(start, field) is not None:
                fields[field] = getattr(start, field)
            else:
                fields[field] = getattr(ModelSpec, field)
        for field, choices in CHOICES.items():
            check_choice(field, fields[field], choices)
    fields["nl_options"] = as_nl_options(nl, others)
    return fields


def _options_by_kind(
    nl: str | list[str], stated: dict[str, Any], start: ModelSpec | None
) -> dict[str, dict[str, Any]]:
    kinds = distinct_kinds(nl)
    if isinstance(nl, str):
        stated = {nl: stated}
    elif any(key not in kinds or not isinstance(stated[key], dict) for key in stated):
        raise ValueError(
            "nl is a list, so each of model.nl_options must name one of its kinds. Write "
            "model.nl_options.KIND.OPTION=VALUE."
        )
    return {
        kind: (start.options_of(kind) if start else {}) | stated.get(kind, {}) for kind in kinds
    }


def as_nl_options(nl: str | list[str], by_kind: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return by_kind.get(nl, {}) if isinstance(nl, str) else by_kind


def block_arguments(spec: ModelSpec, place: str) -> dict[str, Any]:
    """The keyword arguments of the block that follows the layer `place`."""
    kind, arguments = spec.blocks[place], {}
    if kind in KINDS:
        arguments = {name: getattr(spec, f"nl_{name}") for name in BLOCK_OPTIONS}
        if spec.geometry and place.startswith("res3.") and spec.nl_extent == "spacetime":
            arguments["group_frames"] = GEOMETRIES[spec.geometry].res3_group_frames
    return arguments | spec.options_of(kind)
