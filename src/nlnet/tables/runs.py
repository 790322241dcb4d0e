"""Finding the runs under some folders, with those that failed or never started."""

import csv
import io
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nlnet.errors import InputError
from nlnet.runs.events import Recording, read_events
from nlnet.runs.folder import ERROR_FILE
from nlnet.runs.identity import Part, part_of, variant
from nlnet.runs.records import Record, Result, SweepFile, Tuning, read_text
from nlnet.runs.scores import Scores

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Run:
    folder: Path
    record: Record  # a `Result` once the run has finished
    # These five are known for a job of a sweep.
    sweep: Path | None = None
    title: str | None = None
    row: str | None = None
    tuning: Tuning | None = None
    choice: dict[str, str] = field(default_factory=dict)
    by_fold: bool = False  # the user wants a table for each fold or split
    groups: set[str] | None = None  # the user wants the scores of these alone

    @property
    def result(self) -> Result | None:
        return self.record if isinstance(self.record, Result) else None

    @property
    def seed(self) -> int | None:
        return self.record.seed

    @property
    def scored_split(self) -> str | None:
        return self.record.protocol.get("split") or self.record.options["data"]["score_on"]

    @property
    def part(self) -> Part | None:
        return None if self.is_apart else part_of(self.record)

    @property
    def is_apart(self) -> bool:
        """Whether its fold or split has its own table. In tuning, each chooses for itself."""
        return self.by_fold or self.record.options["data"]["tuning"]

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

    def recordings(self) -> list[Recording]:
        return [
            r for r in read_events(self.folder) if self.groups is None or r.group in self.groups
        ]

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
    jobs = _jobs_within(top)
    yield from jobs
    if any(job.tuning for job in jobs):
        return
    visited = set()
    for name, subfolders, files in os.walk(top, followlinks=True, onerror=_refuse):
        folder = Path(name).resolve()
        if folder in visited:
            subfolders.clear()
            continue
        visited.add(folder)
        subfolders[:] = sorted((s for s in subfolders if not s.startswith(".")), key=_naturally)
        if "sweep.json" in files:
            jobs = _jobs(folder)
            yield from jobs
            if any(job.tuning for job in jobs):  # Its other runs are trials, or earlier choices.
                subfolders.clear()
        record = Result.read(folder) or Record.read(folder)
        if record:
            yield Run(folder, record)
        elif {"config.yaml", "metrics.csv"} <= set(files) and not _jobs_within(folder):
            log.warning("Leaving out %s, an unfinished run of nlnet 0.2.", folder)


def _jobs_within(folder: Path) -> list[Run]:
    """A part of a sweep is still described by the sweep.json above it."""
    for parent in () if os.path.isfile(folder / "sweep.json") else folder.parents:
        if os.path.isfile(parent / "sweep.json"):
            return [job for job in _jobs(parent) if job.folder.is_relative_to(folder)]
    return []


def _jobs(sweep_folder: Path) -> list[Run]:
    sweep = SweepFile.read(sweep_folder)
    assert sweep is not None
    runs: dict[str, Run] = {}
    for job in sweep.jobs:
        folder = (sweep_folder / job.folder).resolve()
        record = Result.read(folder) or job
        # The row's name would mislead if the folder holds the result of another experiment.
        is_listed = variant(record).options == variant(job).options and record.seed == job.seed
        if job.start_job in runs:  # which the results of earlier releases do not name
            record.start_job = job.start_job
            record.start = record.start or runs[job.start_job].record
        run = runs[job.folder] = Run(folder, record, sweep_folder, sweep.title)
        if is_listed:
            run.row, run.tuning, run.choice = job.row, sweep.tuning, job.choice
    return list(runs.values())


def _naturally(name: str) -> list[int | str]:
    """So that job 2 comes before job 10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}.")
