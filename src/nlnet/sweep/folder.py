"""A sweep's folder: its name, where each job goes in it, and the sweep.json that lists them."""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlnet.console import warn_once
from nlnet.errors import InputError
from nlnet.options.precision import choose_precision
from nlnet.options.schema import Options
from nlnet.provenance.commits import commits
from nlnet.runs import identity
from nlnet.runs.records import ListedJob, Record, SweepFile, Tuning
from nlnet.sweep.jobs import Job
from nlnet.sweep.videos import Videos
from nlnet.training.resuming import check_same_run, refuse_edits, stored_run

log = logging.getLogger(__name__)

TRIALS = "tuning"  # the subfolder in which a tuned sweep has a sweep of its trials


def default_folder(stem: Path, jobs: list[Job], within: str) -> Path:
    """That of the latest sweep with these experiments, or else a new one named after them.

    `within` is the subfolder in which it lists them, if they are its trials.
    """
    files = stem.parent.glob(Path(f"{stem.name}-*", within, SweepFile.file).as_posix())
    for file in sorted(files, key=lambda file: file.stat().st_mtime, reverse=True):
        with suppress(InputError):  # a damaged sweep must not stop the others
            listed = _listed_jobs(file.parent)
            is_same = _experiments(listed) == _experiments(_records(jobs, listed))
            # A tuned sweep's final jobs may happen to be those of a plain one.
            if is_same and (within or not any(job.choice for job in listed)):
                return file.parent.parent if within else file.parent
    name = identity.digest(sorted(_experiments(job.plan.record() for job in jobs)))
    return stem.with_name(f"{stem.name}-{name[:6]}")


def _experiments(records: Iterable[Record]) -> set[str]:
    return {identity.asked_for(record) for record in records if not record.start_job}


def _records(jobs: list[Job], listed: list[ListedJob]) -> list[Record]:
    """As the jobs would be in a sweep that has these already."""
    begun = listed[0] if listed else None
    plans = [replace(job.plan, options=choose_precision(job.options, begun)) for job in jobs]
    return [plan.record() for plan in plans]


def place(jobs: list[Job], sweep: Path, *, elsewhere: bool) -> dict[str, Job]:
    """Give each job its folder, and all one precision. The keys are the names that they came with.

    A run that the sweep has listed before keeps its folder, however it was spelt then.
    """
    listed = _listed_jobs(sweep)
    begun = listed[0] if listed else None
    _warn_of_another_model(sweep, listed, jobs)
    data_paths = {_data_paths(job.plan.record()) for job in jobs}
    folders = _ListedFolders(listed, data_paths)
    placed: dict[str, Job] = {}
    spellings = {job.folder.casefold(): job.folder for job in listed}
    for job in jobs:
        options = choose_precision(job.options, begun, elsewhere=elsewhere)
        plan = replace(job.plan, options=options)
        if job.start:
            start = placed[job.start]
            options = options.changed(model={"pretrained": str(start.folder)})
            plan = replace(plan, options=options, start=start.plan.record(), start_job=start.name)
        name = folders.find(plan.record()) or _apart_in_any_case(job.name, spellings)
        options = options.changed(**_in_sweep(options, sweep, name))
        placed[job.name] = replace(job, name=name, plan=replace(plan, options=options))
    if elsewhere and not listed and jobs[0].options.trainer.get("precision") == "auto":
        log.warning(
            "The nodes' hardware is not known here, so this sweep trains in float32. If all have "
            "bfloat16, as GPUs do from the A100 on, trainer.precision=bf16-mixed is faster."
        )
    return placed


def _warn_of_another_model(sweep: Path, listed: list[ListedJob], jobs: list[Job]) -> None:
    """The same command may give another model than it did under an earlier release."""
    then = {job.options["model"]["name"] for job in listed if job.upgraded_from}
    if len(then) == 1 and then.isdisjoint(job.options.model.name for job in jobs):
        (model,) = then
        warn_once(
            f"The sweep in {sweep} trained model={model}, and this command trains "
            f"model={jobs[0].options.model.name}. To go on with that sweep, set model={model}."
        )


def _apart_in_any_case(name: str, spellings: dict[str, str]) -> str:
    """On Windows and macOS, the rows "T" and "t" would share a folder. Adds to `spellings`."""
    if spellings.setdefault(name.casefold(), name) == name:
        return name
    return f"{name}-{identity.digest(name)[:6]}"


class _ListedFolders:
    """The folders of the jobs that a sweep has listed, also after their videos have moved."""

    def __init__(self, listed: list[ListedJob], data_paths: set[tuple[str | None, ...]]) -> None:
        """`data_paths` are those of the present command's jobs."""
        self._exact = {identity.one_run(job): job.folder for job in listed}
        self._moved: dict[object, list[str]] = {}
        # With several new places, there is no telling which of them the videos moved to.
        if len(data_paths - {_data_paths(job) for job in listed}) == 1:
            for job in listed:
                key = identity.one_run(job, with_data_paths=False)
                self._moved.setdefault(key, []).append(job.folder)
        self._in_place = {job.folder for job in listed if _data_paths(job) in data_paths}

    def find(self, record: Record) -> str | None:
        """`check_folders` then makes sure that a folder's videos are the same."""
        exact = self._exact.get(identity.one_run(record))
        moved = self._moved.get(identity.one_run(record, with_data_paths=False), [])
        if exact is None and len(moved) == 1 and moved[0] not in self._in_place:
            return moved[0]
        return exact


def _data_paths(record: Record) -> tuple[str | None, ...]:
    paths = identity.setting(record).paths
    return tuple(paths[name] for name in identity.DATA_PATHS)


def _in_sweep(options: Options, sweep: Path, name: str) -> dict[str, Any]:
    """The changes that put a run in the sweep's folder, and in the sweep's wandb group."""
    logger = {}
    if options.logger.get("name") == "wandb":
        logger["group"] = options.logger["group"] or sweep.name
        logger["run_name"] = options.logger["run_name"] or name
    return {"run_dir": str(sweep / name), "logger": logger}


def check_sweep_folder(folder: Path, name: str | None, *, is_tuned: bool) -> None:
    if (folder / "config.yaml").exists():
        raise InputError(f"{folder} holds a single run. Choose another run_dir for the sweep.")
    earlier = SweepFile.read(folder)
    if earlier and earlier.name != name:
        raise InputError(
            f"{folder} holds the sweep {earlier.name or 'of -m'}. Choose another run_dir."
        )
    was_tuned = bool(earlier.tuning) if earlier else (folder / TRIALS / SweepFile.file).exists()
    if was_tuned and not is_tuned:
        raise InputError(
            f"{folder} holds a tuned sweep. Add its --tune, or choose another run_dir."
        )
    if earlier and is_tuned and not was_tuned:
        raise InputError(f"{folder} holds a sweep without --tune. Choose another run_dir.")


def check_folders(folder: Path, jobs: list[Job], videos: Videos) -> set[str]:
    """No job's folder holds another run. Returns the jobs whose code was edited."""
    edited, refused, parts = set(), [], []
    for job in jobs:
        stored = stored_run(job.folder)
        edits = check_same_run(job.folder, stored, job.plan, videos.of(job)) if stored else []
        if edits:
            edited.add(job.name)
        if edits and job.options.after_edit == "stop":
            refused.append(job.name)
            parts += edits
    if refused:
        examples = ", ".join(refused[:3]) + (", …" if len(refused) > 3 else "")
        raise refuse_edits(f"{len(refused)} of the jobs in {folder} ({examples})", parts)
    return edited


def write_sweep_file(folder: Path, sweep: SweepFile, jobs: list[Job], videos: Videos) -> None:
    """`sweep` lacks only its jobs.

    Those of earlier commands stay listed, so that a sweep can grow by seeds, folds or rows.
    """
    found = commits(sorted({module for job in jobs for module in job.plan.plugins}))
    listed = []
    for job in jobs:
        record = job.plan.record(videos.of(job))
        record.commits = found
        listed.append(ListedJob(folder=job.name, row=job.row, choice=job.choice, **dict(record)))
    names = {job.name for job in jobs}
    before = SweepFile.read(folder)
    earlier = before.jobs if before else []
    if before and sweep.tuning:
        earlier = _still_chosen(before, listed, sweep.tuning)
    listed += [job for job in earlier if job.folder not in names and (folder / job.folder).exists()]
    sweep.model_copy(update={"jobs": listed}).write(folder)


def _still_chosen(before: SweepFile, now: list[ListedJob], tuning: Tuning) -> list[ListedJob]:
    """The earlier jobs with their row's choice. A row that is not run now needs the same grid."""
    choices = {row_and_part(job, tuning.changes): identity.asked_for(job) for job in now}
    kept = []
    for job in before.jobs:
        choice = choices.get(row_and_part(job, tuning.changes))
        if choice == identity.asked_for(job) or (choice is None and before.tuning == tuning):
            kept.append(job)
    return kept


def row_and_part(record: Record, tuned: Collection[str]) -> object:
    """What a row's jobs of one fold share, whatever their seeds and `tuned` options."""
    return identity.asked_for(record, without=tuned), identity.part_of(record)


def _listed_jobs(folder: Path) -> list[ListedJob]:
    sweep = SweepFile.read(folder)
    return sweep.jobs if sweep else []
