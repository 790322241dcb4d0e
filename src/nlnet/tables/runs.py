"""Finding the runs under some folders, with those that failed or never started."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from nlnet.errors import InputError
from nlnet.runs.folder import ERROR_FILE
from nlnet.runs.identity import experiment
from nlnet.runs.records import Network, Result, Sweep, read_config
from nlnet.runs.text_files import damaged, read_text

Status = Literal["finished", "failed", "unfinished", "missing"]

# What `model.*` options left as null come to, without a checkpoint to start from.
_NETWORK_DEFAULTS = {
    "arch": "c2d",
    "depth": 50,
    "width": 64,
    "dropout": 0.5,
    "nl_extent": "spacetime",
    "nl_subsample": "before",
    "nl_scale": True,
    "nl_norm": "batch",
}


@dataclass(eq=False)
class Run:
    folder: Path
    status: Status
    options: dict[str, Any]  # by dotted key
    network: Network
    result: Result | None = None
    reason: str = ""  # for a failure
    # The rest is known for a job of a sweep.
    sweep: Path | None = None
    title: str | None = None
    row: str | None = None
    start: "Run | None" = None  # the job that this one fine-tunes

    @property
    def seed(self) -> int | None:
        return self.result.seed if self.result else self.options.get("seed")

    @property
    def is_evaluation(self) -> bool:
        return "checkpoint" in self.options

    @cached_property
    def source(self) -> "Run | None":
        """The run whose checkpoint this one scored or started from, if it can still be found."""
        given = self.options.get("checkpoint") or self.options.get("model.pretrained")
        if self.start or not given:
            return self.start
        path = Path(given)
        folder = path.parent.parent if path.match("checkpoints/last.ckpt") else path
        if not (path.is_absolute() and os.path.isfile(folder / "result.json")):
            return None
        jobs = (job for job in _jobs_within(folder.resolve()) if job.folder == folder.resolve())
        source = next(jobs, None) or _finished(folder)
        if source.is_evaluation:
            return None
        # Another run may have taken the folder since.
        replaced = self.is_evaluation and (source.seed, source.network) != (self.seed, self.network)
        return None if replaced else source


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """Each run once: a sweep's jobs in the sweep's order, and other runs by their folders."""
    found: dict[Path, Run] = {}
    for given in folders:
        if not os.path.isdir(given):
            raise InputError(f"{given} is not a folder. Give the folder of a run or of a sweep.")
        runs = list(_runs_under(given.resolve()))
        if not runs:
            raise InputError(
                f"{given} holds no run: there is no result.json, config.yaml or sweep.json in it."
            )
        for run in runs:
            if run.folder not in found or run.sweep:
                found[run.folder] = run
    _borrow_networks(list(found.values()))
    return list(found.values())


def _runs_under(top: Path) -> Iterator[Run]:
    yield from _jobs_within(top)
    visited = set()
    for name, subfolders, files in os.walk(top, followlinks=True, onerror=_refuse):
        folder = Path(name).resolve()
        if folder in visited:
            subfolders.clear()
            continue
        visited.add(folder)
        subfolders[:] = sorted((s for s in subfolders if not s.startswith(".")), key=_naturally)
        if "sweep.json" in files:
            yield from _jobs(folder)
        if "result.json" in files:
            yield _finished(folder)
        elif "config.yaml" in files and (config := read_config(folder)):
            options = experiment(config)
            yield _without_result(folder, options, _asked_network(folder, options))


def _jobs_within(folder: Path) -> list[Run]:
    """A part of a sweep is still described by the sweep.json above it."""
    for parent in folder.parents:
        if os.path.isfile(parent / "sweep.json"):
            return [job for job in _jobs(parent) if job.folder.is_relative_to(folder)]
    return []


def _jobs(sweep_folder: Path) -> list[Run]:
    sweep = Sweep.read(sweep_folder / "sweep.json")
    runs: dict[str, Run] = {}
    for job in sweep.jobs:
        folder = (sweep_folder / job.folder).resolve()
        if (folder / "result.json").exists():
            run = _finished(folder)
        else:
            run = _without_result(folder, experiment(job.options), job.model)
        run.sweep, run.title = sweep_folder, sweep.title
        # The row's name would mislead if the folder holds the result of another experiment.
        run.row = job.row if run.options == experiment(job.options) else None
        run.start = runs.get(job.start or "")
        runs[job.folder] = run
    return list(runs.values())


def _finished(folder: Path) -> Run:
    result = Result.read(folder / "result.json")
    return Run(folder, "finished", experiment(result.options), result.model, result)


def _without_result(folder: Path, options: dict[str, Any], network: Network) -> Run:
    if (folder / ERROR_FILE).exists():
        reason = read_text(folder / ERROR_FILE).strip().partition("\n")[0]
        return Run(folder, "failed", options, network, reason=reason)
    started = (folder / "config.yaml").exists()
    return Run(folder, "unfinished" if started else "missing", options, network)


def _asked_network(folder: Path, options: dict[str, Any]) -> Network:
    """The network of a run that has left only its options. No score rests on this."""
    values = _NETWORK_DEFAULTS | {
        "geometry": options.get("recipe.geometry"),
        "frozen_bn": options.get("recipe.frozen_bn"),
        "train_crop": options.get("recipe.crop"),
        "nl_at": options.get("model.default_nl_at"),
    }
    if options.get("model.name", "checkpoint") == "checkpoint":
        values |= {"arch": None, "depth": None}
    asked = {key: options.get(f"model.{key}") for key in [*values, "nl"]}
    asked = {key: value for key, value in asked.items() if value is not None}
    values["nl"] = "embedded_gaussian" if any(key.startswith("nl_") for key in asked) else "none"
    try:
        return Network.model_validate(values | asked)
    except ValidationError:
        raise damaged(folder / "config.yaml", "its model options fit no network") from None


def _borrow_networks(runs: list[Run]) -> None:
    """Another seed that finished knows the network, even one that came from a checkpoint."""
    for run in runs:
        if not run.result and not run.sweep:
            for twin in runs:
                if twin.result and twin.options | {"seed": 0} == run.options | {"seed": 0}:
                    run.network = twin.network


def _naturally(name: str) -> list[int | str]:
    """So that job 2 comes before job 10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}.")
