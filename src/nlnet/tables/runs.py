"""Finding the runs under some folders, with those that failed or never started."""

import csv
import io
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from nlnet.errors import InputError
from nlnet.runs.folder import ERROR_FILE
from nlnet.runs.records import Plan, Result, Sweep, Trained, read_text
from nlnet.runs.scores import Scores

log = logging.getLogger(__name__)
OFFICIAL_SPLITS = ("ucf101", "hmdb51")  # the data sets that `data.split` applies to


class Part(NamedTuple):
    """One of the runs that make up a seed's score."""

    kind: str  # "fold" or "split", as in data.fold and data.split
    number: int

    def __str__(self) -> str:
        return f"{self.kind} {self.number}"


@dataclass(eq=False)
class Run:
    folder: Path
    plan: Plan  # a `Result` once the run has finished
    # These four are known for a job of a sweep.
    sweep: Path | None = None
    title: str | None = None
    row: str | None = None
    start: "Run | None" = None  # the job that this one fine-tunes
    by_fold: bool = False  # the user wants a table for each fold or split
    groups: set[str] | None = None  # the user wants the scores of these alone

    @property
    def result(self) -> Result | None:
        return self.plan if isinstance(self.plan, Result) else None

    @cached_property
    def options(self) -> dict[str, Any]:
        """By dotted key."""
        return self.plan.experiment()

    @property
    def seed(self) -> int | None:
        return self.result.seed if self.result else self.options.get("seed")

    @property
    def is_evaluation(self) -> bool:
        return "checkpoint" in self.options

    @property
    def scored_split(self) -> str | None:
        return self.plan.protocol.get("split") or self.options.get("data.score_on")

    @property
    def part(self) -> Part | None:
        if self.by_fold:
            return None
        if self.options.get("data.folds"):
            return Part("fold", self.options.get("data.fold", 0))
        is_official = self.options["data.name"] in OFFICIAL_SPLITS
        return Part("split", self.options["data.split"]) if is_official else None

    @cached_property
    def is_pooled(self) -> bool:
        """Folds hold out different videos. On a test split they all score the same ones."""
        return bool(self.part and self.part.kind == "fold" and self.scored_split == "val")

    @cached_property
    def videos(self) -> list[str] | None:
        """Those that were scored."""
        if not (path := self.folder / "predictions.csv").exists():
            return None
        return [line[0] for line in csv.reader(io.StringIO(read_text(path))) if line][1:]

    def scores(self) -> Scores | None:
        """They are large, so they are read anew each time."""
        scores = Scores.read(self.folder)
        return scores.of_groups(self.groups) if scores and self.groups is not None else scores

    @cached_property
    def trained(self) -> Trained | None:
        """How the network was trained, or is to be. An imported checkpoint does not say."""
        result = self.result
        if self.is_evaluation:
            return result.trained if result else None
        facts = dict(self.plan) | (dict(result.training) if result and result.training else {})
        if "videos" in facts:
            facts["videos"] -= facts["videos_unreadable"]
        facts["start"] = (result and result.start) or (self.start and self.start.trained)
        return Trained(**{key: facts[key] for key in facts if key in Trained.model_fields})

    @property
    def status(self) -> str:
        if self.result or (self.folder / ERROR_FILE).exists():
            return "finished" if self.result else "failed"
        return "unfinished" if (self.folder / "config.yaml").exists() else "missing"

    @property
    def reason(self) -> str:
        return read_text(self.folder / ERROR_FILE).strip().partition("\n")[0]


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """Each run once: a sweep's jobs in the sweep's order, and other runs by their folders."""
    found: dict[Path, Run] = {}
    for given in folders:
        if not os.path.isdir(given):
            raise InputError(f"{given} is not a folder. Give the folder of a run or of a sweep.")
        if not (runs := list(_runs_under(given.resolve()))):
            raise InputError(f"{given} holds no run: no result.json, plan.json or sweep.json.")
        for run in runs:
            if run.folder not in found or run.sweep:
                found[run.folder] = run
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
        if plan := Result.read(folder) or Plan.read(folder):
            yield Run(folder, plan)
        elif {"config.yaml", "metrics.csv"} <= set(files) and not _jobs_within(folder):
            log.warning("Leaving out %s, an unfinished run of nlnet 0.2.", folder)


def _jobs_within(folder: Path) -> list[Run]:
    """A part of a sweep is still described by the sweep.json above it."""
    for parent in folder.parents:
        if os.path.isfile(parent / "sweep.json"):
            return [job for job in _jobs(parent) if job.folder.is_relative_to(folder)]
    return []


def _jobs(sweep_folder: Path) -> list[Run]:
    sweep = Sweep.read(sweep_folder)
    assert sweep is not None
    runs: dict[str, Run] = {}
    for job in sweep.jobs:
        folder = (sweep_folder / job.folder).resolve()
        plan = Result.read(folder) or job
        # The row's name would mislead if the folder holds the result of another experiment.
        row = job.row if plan.experiment() == job.experiment() else None
        start = runs.get(job.start or "")
        runs[job.folder] = Run(folder, plan, sweep_folder, sweep.title, row, start)
    return list(runs.values())


def _naturally(name: str) -> list[int | str]:
    """So that job 2 comes before job 10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}.")
