"""The videos of a sweep's jobs. Once a job has begun, all the others get its split."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from nlnet.data.catalog.choose import list_videos
from nlnet.data.catalog.load import SOURCES
from nlnet.data.catalog.stored import StoredSplit, split_in_record, split_of
from nlnet.data.samples import Catalog
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions
from nlnet.runs.identity import asked_for
from nlnet.runs.records import Record, Result, SweepFile
from nlnet.sweep.jobs import Job
from nlnet.training.resuming import stored_run, stored_split


class Videos:
    """Lists each collection of videos once, for all the jobs that use it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._catalogs: dict[tuple[str, str | None, str | None], Catalog] = {}
        self._folds: dict[tuple[str, str | None], tuple[dict[int, Catalog], bool]] = {}
        self._splits: dict[int, StoredSplit] = {}

    def of(self, job: Job) -> Catalog:
        data = job.options.data
        begun = self._begun.get(job.folder)
        val = begun.data_digests.get("val") if begun else None
        key = data.model_dump_json(), job.plan.pretrained, val
        if key not in self._catalogs:
            self._catalogs[key] = self._list(job, val)
            if not begun:  # `check_folders` compares one that has begun with its own record
                self._check_unchanged(job, self._catalogs[key])
        return self._catalogs[key]

    def split_of(self, job: Job) -> StoredSplit:
        catalog = self.of(job)
        if id(catalog) not in self._splits:
            self._splits[id(catalog)] = split_of(catalog, job.options.data)
        return self._splits[id(catalog)]

    def has_begun_row(self, job: Job) -> bool:
        """Whether this job has begun, or another that differs only in its seed or fold."""
        return job.folder in self._begun or asked_for(job.plan.record()) in self._begun_rows

    @cached_property
    def _begun_rows(self) -> set[str]:
        return {asked_for(record) for record in self._begun.values()}

    @cached_property
    def _begun(self) -> dict[Path, Record]:
        """The runs in the sweep's folder. Finished ones come first, since they stored the most."""
        sweep = SweepFile.read(self.folder)
        runs = {}
        for job in sweep.jobs if sweep else []:
            folder = self.folder / job.folder
            with suppress(InputError):  # `check_folders` refuses it, if this command has the job
                record = stored_run(folder)
                if record and record.data_digests:
                    runs[folder] = record
        return dict(sorted(runs.items(), key=lambda run: not isinstance(run[1], Result)))

    def _check_unchanged(self, job: Job, catalog: Catalog) -> None:
        """A new seed, row or fold on other videos could not join the table of the earlier ones."""
        if catalog.is_split_kept:
            return
        data = job.options.data
        keys = ("name", "split", "allow_missing", "score_on", *SOURCES[data.name].options)
        for folder, record in self._begun.items():
            then = record.options["data"]
            if any(then.get(key) != getattr(data, key) for key in keys):
                continue
            if _starts_elsewhere(record, job):
                continue
            split = split_in_record(record)
            if not split.has_options(_with_fold(data, then["fold"])):
                continue
            if then["fold"] == data.fold:
                is_same = split.has_videos(catalog, catalog.splits)
            else:
                # For tuning, each fold lacks other videos.
                is_unknown = bool(record.upgraded_from) or data.tuning
                is_same = is_unknown or record.folds_digest == catalog.folds_digest()
            if not is_same:
                raise InputError(
                    f"The videos or labels have changed since the run in {folder} began. "
                    "Restore them, or choose another run_dir."
                )

    def _stored(self, job: Job, data: DataOptions, val: str | None = None) -> list[StoredSplit]:
        """The splits that the job could take. `val` is its digest, if the job has begun."""
        splits: list[StoredSplit] = []
        for folder, record in self._begun.items():
            digests = record.data_digests
            then = record.options["data"]
            if (then["fold"], then["score_on"]) != (data.fold, data.score_on):
                continue
            if val is not None and digests.get("val") != val:
                continue
            if _starts_elsewhere(record, job):
                continue
            if any(split.digests == digests and split.groups for split in splits):
                continue  # which spares reading its checkpoint
            split = stored_split(folder, record)
            # A job that saved nothing, and so has nothing to keep, does not know its fold.
            if split.has_options(data) and (split.held_out or not data.folds):
                splits.append(split)
        return splits

    def _list(self, job: Job, val: str | None) -> Catalog:
        data = job.options.data
        stored = self._stored(job, data, val)
        if data.folds and not stored:
            return self._list_new_fold(job)
        return list_videos(data, "train", job.plan.origin, stored)

    def _list_new_fold(self, job: Job) -> Catalog:
        """A fold that no job has begun must complete the folds that have begun."""
        data, origin = job.options.data, job.plan.origin
        key = _with_fold(data, None).model_dump_json(), job.plan.pretrained
        if key not in self._folds:
            begun = self._begun_folds(job)
            same = [_is_still_chosen(catalog, fold, job) for fold, catalog in begun.items()]
            self._folds[key] = begun, all(same)
        begun, are_still_chosen = self._folds[key]
        if are_still_chosen:
            return list_videos(data, "train", origin)
        if len(begun) + 1 != data.folds:
            raise InputError(
                f"The sweep in {self.folder} began with other folds than these videos get now, "
                f"and only {len(begun)} of its {data.folds} folds are stored. Finish it with the "
                "release of nlnet that began it, or choose another run_dir."
            )

        catalog = next(iter(begun.values()))
        rest = {video.id for video in catalog.splits["train"]}
        for other in begun.values():
            rest -= _val_ids(other)
        split = replace(split_of(catalog, data), held_out=frozenset(rest), digests=None)
        return list_videos(data, "train", origin, [split])

    def _begun_folds(self, job: Job) -> dict[int, Catalog]:
        folds = {}
        for fold in range(job.options.data.folds or 0):
            data = _with_fold(job.options.data, fold)
            stored = self._stored(job, data)
            if stored:
                catalog = list_videos(data, "train", job.plan.origin, stored)
                if catalog.is_split_kept:
                    folds[fold] = catalog
        return folds


def _starts_elsewhere(record: Record, job: Job) -> bool:
    """A fine-tuned network needs a val that shares no group with what it was trained on."""
    return bool(job.plan.origin) and record.options["model"]["pretrained"] != job.plan.pretrained


def _is_still_chosen(begun: Catalog, fold: int, job: Job) -> bool:
    """Whether today's groups give this fold again."""
    try:
        today = list_videos(_with_fold(job.options.data, fold), "train", job.plan.origin)
    except InputError:
        return False
    return _val_ids(today) == _val_ids(begun)


def _with_fold(data: DataOptions, fold: int | None) -> DataOptions:
    return data.model_copy(update={"fold": fold})


def _val_ids(catalog: Catalog) -> set[str]:
    return {video.id for video in catalog.splits.get("val", [])}
