"""A block's options, from what the user stated to the block's constructor.

Users type the five common ones as `nl_extent` and so on, and any other inside `nl_options`. A spec
stores each option once: a non-local block's five in those fields, and the rest in `nl_options`.
"""

from collections.abc import Mapping
from typing import Any

from nlnet.models.geometry import GEOMETRIES
from nlnet.models.spec import ModelSpec
from nlnet.nn.options import CHOICES, KINDS, check_choice

BLOCK_OPTIONS = ("extent", "subsample", "scale", "norm", "position")  # a spec has nl_<name>


def fold_block_options(
    kind: str, stated: Mapping[str, Any], start: ModelSpec | None = None
) -> dict[str, Any]:
    """A spec's `nl_options` and its five `nl_<name>` fields, for the block `kind`.

    `stated` is the user's values by field, where None is unstated. Those come first, then the
    values of `start`, the network that a run starts from, and then the defaults.
    """
    common = {}
    for name in BLOCK_OPTIONS:
        if stated.get(f"nl_{name}") is not None:
            common[name] = stated[f"nl_{name}"]
    others = dict(start.nl_options) if start else {}
    others.update(stated.get("nl_options") or {})

    fields: dict[str, Any] = {f"nl_{name}": None for name in BLOCK_OPTIONS}
    if kind != "none" and kind not in KINDS:
        # Any other block gets nl_extent as its option `extent`, and is refused if it has none.
        fields["nl_options"] = others | common
        return fields

    for name in BLOCK_OPTIONS:
        field = f"nl_{name}"
        if name in others and kind != "none":
            raise ValueError(f"nl_options has {name}. For nl={kind}, set model.{field} instead.")
        if name in common:
            fields[field] = common[name]
        elif start and getattr(start, field) is not None:
            fields[field] = getattr(start, field)
        else:
            fields[field] = getattr(ModelSpec, field)
    for field, choices in CHOICES.items():
        check_choice(field, fields[field], choices)
    fields["nl_options"] = {} if kind == "none" else others
    return fields


def block_arguments(spec: ModelSpec, place: str) -> dict[str, Any]:
    """The keyword arguments of the block that follows the layer `place`."""
    arguments = {}
    if spec.nl in KINDS:
        arguments = {name: getattr(spec, f"nl_{name}") for name in BLOCK_OPTIONS}
        if spec.geometry and place.startswith("res3.") and spec.nl_extent == "spacetime":
            arguments["group_frames"] = GEOMETRIES[spec.geometry].res3_group_frames
    return arguments | spec.nl_options
