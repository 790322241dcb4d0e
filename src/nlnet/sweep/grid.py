"""From the command line, and the sweep's file if it has one, to the options of every job.

Nothing here loads torch, so that a misspelt option is refused at once.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from nlnet.console import warn_once
from nlnet.errors import InputError
from nlnet.models.spec import distinct_kinds
from nlnet.options.compose import (
    combinations,
    compose_options,
    compose_sweep,
    compose_values,
    key_of,
)
from nlnet.options.early import check_block_names
from nlnet.options.schema import Count, Options, Section, parse
from nlnet.runs.identity import digest

DEFAULT_SEEDS = "seed=0,1,2"  # for a sweep with a file; -m keeps the one seed of a single run
_NOT_ON_WINDOWS = re.compile(r"^(aux|con|nul|prn|com\d|lpt\d)(\.|$)|\.$", re.IGNORECASE)


class SweepConfig(Section):
    """A file of configs/sweep/. A row's overrides beat the command line's, which beat `options`."""

    title: str
    rows: Annotated[dict[str, list[str]], Field(min_length=1)]
    options: list[str] = Field(default_factory=list)
    # What to train in place of the data's model, if the rows do not suit that one.
    replace_model: dict[str, str] = Field(default_factory=dict)
    longer_clips: Count | None = None


@dataclass(frozen=True)
class GridRow:
    """One network and its training, before a seed and a fold are chosen."""

    path: list[str]  # the folders above its jobs, within the sweep's
    label: str | None  # its name in the sweep's file
    overrides: list[str]
    default_model: str | None  # in place of the data's
    options: Options
    from_file: Sequence[str] = ()  # those of its overrides that the sweep's file gives it alone


@dataclass(frozen=True)
class GridPoint:
    """A row with one seed and one fold, which becomes a job."""

    name: str  # its folder within the sweep's
    row: GridRow
    overrides: list[str]
    options: Options
    choice: dict[str, str] = field(default_factory=dict)  # its values of the tuned options


class Composer:
    """Composes the jobs' options, which takes Hydra a tenth of a second each.

    Other options may refer to ${seed} or ${data.fold}. Once two jobs of a row have shown that
    none does, the row's further jobs are copies.
    """

    def __init__(self, config_dir: Path | None) -> None:
        self.config_dir = config_dir
        self._first: dict[tuple, tuple[dict[str, int], Options]] = {}  # by row
        self._unreferenced: dict[tuple, set[str]] = defaultdict(set)

    def __call__(self, overrides: list[str], default_model: str | None) -> Options:
        numbers, rest = {}, []
        for item in overrides:
            value = item.partition("=")[2]
            if key_of(item) in ("seed", "data.fold") and value.isdecimal():
                numbers[key_of(item)] = int(value)
            else:
                rest.append(item)
        row = default_model, *rest, *numbers
        if row not in self._first:
            self._first[row] = numbers, _compose(overrides, default_model, self.config_dir)

        first_numbers, first = self._first[row]
        differing = {key for key in numbers if numbers[key] != first_numbers[key]}
        fold = numbers.get("data.fold", first.data.fold)
        copy = first.changed(seed=numbers.get("seed", first.seed), data={"fold": fold})
        if differing <= self._unreferenced[row]:
            return copy
        options = _compose(overrides, default_model, self.config_dir)
        if options == copy:
            self._unreferenced[row] |= differing
        return options


def read_sweep_config(name: str, config_dir: Path | None) -> SweepConfig:
    return parse(SweepConfig, compose_sweep(name, config_dir))


def compose_grid(
    config: SweepConfig | None, arguments: list[str], config_dir: Path | None
) -> list[GridPoint]:
    """Every row with every seed and fold. A seed's jobs are together, so a table fills early."""
    if config is not None:
        _refuse_overrides_of_rows(config, arguments)
        arguments = [DEFAULT_SEEDS, *config.options, *arguments]
    arguments = _last_wins(arguments)
    seeds = combinations([item for item in arguments if key_of(item) == "seed"])
    settings = combinations([item for item in arguments if key_of(item) != "seed"])
    if not seeds or not settings:
        raise InputError("The sweep has no jobs, since a range of values is empty.")
    for seed in seeds:
        _refuse_list_of_seeds(seed)

    rows = _compose_rows(config, settings, config_dir)
    points, composer = [], Composer(config_dir)
    for seed in seeds:
        for row in rows:
            points += _compose_points(row, seed, composer)
    return points


def _compose_rows(
    config: SweepConfig | None, settings: list[list[str]], config_dir: Path | None
) -> list[GridRow]:
    """Each setting is one combination of the command line's values."""
    constant = set(settings[0]).intersection(*settings)
    rows = []
    for setting in settings:
        path = [folder_name(item) for item in setting if item not in constant]
        if config is None:
            rows.append(GridRow(path, None, setting, None, _compose(setting, None, config_dir)))
            continue
        model = _replacement_model(config, setting, config_dir)
        for label, row_overrides in config.rows.items():
            overrides = _last_wins([*setting, *row_overrides])
            options = _compose(overrides, model, config_dir)
            if label == "model.nl":
                label = "+".join(distinct_kinds(options.model.nl or "none")) or "none"
            folders = [*path, folder_name(label)]
            rows.append(GridRow(folders, label, overrides, model, options, row_overrides))
    return rows


def _replacement_model(
    config: SweepConfig, setting: list[str], config_dir: Path | None
) -> str | None:
    """What the sweep's file trains in place of the data's model. A given `model=` wins."""
    if not config.replace_model or any(key_of(item) == "model" for item in setting):
        return None
    usual = compose_values(setting, config_dir)["model"]["name"]
    if usual not in config.replace_model:
        return None
    replacement = config.replace_model[usual]
    warn_once(
        f"This sweep trains model={replacement}, since its rows do not suit the data's "
        f"model={usual}. Set model to choose another."
    )
    return replacement


def _compose_points(row: GridRow, seed: list[str], composer: Composer) -> list[GridPoint]:
    data = row.options.data
    if data.folds and data.fold is None:
        folds = [([f"fold{k}"], [f"data.fold={k}"]) for k in range(data.folds)]
    else:
        folds = [([], [])]

    points = []
    for fold_path, fold in folds:
        overrides = _last_wins([*row.overrides, *fold, *seed])
        options = composer(overrides, row.default_model)
        name = "/".join([*row.path, *fold_path, f"seed{options.seed}"])
        points.append(GridPoint(name, row, overrides, options))
    return points


def with_choice(
    point: GridPoint, choice: dict[str, str], composer: Composer, more: Sequence[str] = ()
) -> GridPoint:
    """Each value adds a folder below the row's, so that another choice is another job."""
    chosen = [f"{key}={value}" for key, value in choice.items()]
    # As on the command line, a row has the last word: a control drops the block's options.
    last = [item for item in point.overrides if item in point.row.from_file]
    first = [item for item in point.overrides if item not in last]
    overrides = _last_wins([*first, *chosen, *last, *more])
    options = composer(overrides, point.row.default_model)
    fold_path = point.name.split("/")[len(point.row.path) : -1]
    path = [*point.row.path, *map(folder_name, chosen), *fold_path, f"seed{options.seed}"]
    return GridPoint("/".join(path), point.row, overrides, options, choice)


def _compose(overrides: list[str], default_model: str | None, config_dir: Path | None) -> Options:
    return check_block_names(compose_options(overrides, config_dir, default_model=default_model))


def _last_wins(overrides: list[str]) -> list[str]:
    """One override for each key."""
    by_key = {key_of(item): item for item in overrides}
    return list(by_key.values())


def _refuse_overrides_of_rows(config: SweepConfig, arguments: list[str]) -> None:
    values = defaultdict(set)
    for overrides in config.rows.values():
        for item in overrides:
            values[key_of(item)].add(item)
    for item in arguments:
        key = key_of(item)
        # A file may offer a default, for the rows that leave the option alone.
        if len(values[key]) > 1 and key not in map(key_of, config.options):
            raise InputError(
                f"The rows of this sweep differ in {key}, so it cannot be set. Leave it out, or "
                "choose the values yourself with `nlnet train -m`: see docs/sweeps.md."
            )


def _refuse_list_of_seeds(seed: list[str]) -> None:
    for item in seed:
        value = item.partition("=")[2]
        if value.startswith("["):
            raise InputError(f"Give the seeds without brackets: seed={value.strip('[]')}")


def folder_name(text: str) -> str:
    """Readable, safe as one part of a path on any system, and different for different texts."""
    text = text.lstrip("+")
    if re.fullmatch(r"\w[\w.=+-]{0,60}", text) and not _NOT_ON_WINDOWS.search(text):
        return text
    readable = re.sub(r"[^A-Za-z0-9=]+", "_", text)[-50:].strip("_")
    return f"{readable}-{digest(text)[:6]}"
