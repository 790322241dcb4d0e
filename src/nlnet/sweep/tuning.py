"""`--tune`: every row tries the same values, and is then run with those that did best on val.

The trials are a sweep of their own, whose jobs have `data.tuning`. Each fold chooses for itself,
since the videos that one fold trains on are those that the others score. No choice is kept apart
from the trials' results, so a tuned sweep resumes as any other does.
"""

import logging
from dataclasses import replace
from itertools import product

from nlnet.errors import InputError
from nlnet.options.compose import combinations, key_of
from nlnet.runs import identity
from nlnet.runs.folder import ERROR_FILE
from nlnet.runs.records import Result, Tuning, read_text
from nlnet.runs.scores import Scores
from nlnet.sweep.folder import TRIALS, row_and_part
from nlnet.sweep.grid import Composer, GridPoint, with_choice
from nlnet.sweep.jobs import Job
from nlnet.sweep.plan import Sweep, SweepPlan
from nlnet.sweep.run import DIVERGED
from nlnet.sweep.videos import Videos
from nlnet.tables.row_names import NETWORK

log = logging.getLogger(__name__)

# Whatever the sweep's own seeds, so that adding some cannot change a choice.
TRIAL_OPTIONS = ("seed=0", "data.tuning=true")
Choice = dict[str, str]  # a value for each tuned option
Trials = list[tuple[Choice, Job]]  # of one row and fold


class Tuner:
    def __init__(self, sweep: Sweep, items: list[str]) -> None:
        """Each item is an option with its values, as in recipe.lr=0.001,0.003."""
        self.sweep, self._composer = sweep, Composer(sweep.config_dir)
        grid = _read_grid(sweep, items)
        choices = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        points: dict[str, list[GridPoint]] = {}
        for point in sweep.points:
            if _row_and_fold(point) not in points:
                points[_row_and_fold(point)] = [
                    with_choice(point, choice, self._composer, TRIAL_OPTIONS) for choice in choices
                ]
        plan = sweep.plan([point for each in points.values() for point in each], within=TRIALS)
        self.plan = replace(plan, title=f"Tuning ({plan.title})" if plan.title else "Tuning")
        self._trials = {
            name: [(point.choice, plan.job_of[point.name]) for point in each]
            for name, each in points.items()
        }
        self._tuning = Tuning(grid=grid, changes=_changes(list(self._trials.values())))
        self._videos = Videos(plan.folder.parent)

    def choose(self) -> SweepPlan:
        """The sweep itself, once its trials have run. One that diverged loses."""
        failed = [job for job in self.plan.jobs if not (job.is_finished or _has_diverged(job))]
        if failed:
            raise InputError(
                f"{len(failed)} of the {len(self.plan.jobs)} trials did not finish, so nothing is "
                f"chosen yet. The first one's output is in {failed[0].log_file}. The same command "
                "tries them again."
            )
        for name, trials in self._trials.items():
            if not any(job.is_finished for _, job in trials):
                raise InputError(
                    f"Every trial of {name or 'the sweep'} diverged: see {trials[0][1].log_file}. "
                    "Give --tune other values."
                )
        self.plan.edited.clear()  # those have been trained again, or kept
        for name, trials in self._trials.items():
            if choice := self._best(trials):
                values = " ".join(f"{key}={value}" for key, value in choice.items())
                log.info("%s chooses %s.", name or "The sweep", values)
        return self.with_best_so_far()

    def with_best_so_far(self) -> SweepPlan:
        """Before the trials, this serves to check the jobs and to estimate their time."""
        best = {name: self._best(trials) for name, trials in self._trials.items()}
        points = [
            with_choice(point, best[_row_and_fold(point)], self._composer)
            for point in self.sweep.points
        ]
        plan = self.sweep.plan(points, videos=self._videos)
        for name, point in {_row_and_fold(point): point for point in points}.items():
            self._check_unseen(plan.job_of[point.name], self._trials[name][0][1])
        return replace(plan, tuning=self._tuning)

    def _best(self, trials: Trials) -> Choice:
        """Without the options that make no difference to this row, as a block's to the baseline."""
        finished = [trial for trial in trials if self.plan.is_finished(trial[1])]
        best, winner = max(finished, key=lambda trial: _merit(trial[1])) if finished else trials[0]
        return {
            key: value
            for key, value in best.items()
            if any(job is not winner for other, job in trials if other | {key: value} == best)
        }

    def _check_unseen(self, job: Job, trial: Job) -> None:
        """A job that has begun keeps its split, while a trial's follows from today's groups."""
        catalog = self._videos.of(job)
        seen = {video.id for part in self.plan.videos.of(trial).splits.values() for video in part}
        if any(video.id in seen for video in catalog.splits[catalog.scored]):
            raise InputError(
                f"The sweep in {self._videos.folder} began with another split than these videos "
                "get now, so its trials would see scored videos. Choose another run_dir."
            )


def _row_and_fold(point: GridPoint) -> str:
    fold = point.options.data.fold
    return "/".join(point.row.path if fold is None else [*point.row.path, f"fold{fold}"])


def _merit(job: Job) -> tuple[float, float]:
    """Top-1 or mAP. A small val often gives a tie, which the lower loss wins."""
    result, scores = Result.read(job.folder), Scores.read(job.folder)
    assert result is not None
    return result.video_top1 or result.video_map or 0.0, -scores.loss() if scores else 0.0


def _has_diverged(job: Job) -> bool:
    error = job.folder / ERROR_FILE
    return error.exists() and read_text(error).startswith(DIVERGED)


def _read_grid(sweep: Sweep, items: list[str]) -> dict[str, list[str]]:
    if sweep.config and sweep.config.longer_clips:
        raise InputError(
            "--tune cannot choose for two stages of training. Tune the same rows without "
            "longer_clips, and set the values that they choose."
        )
    if sweep.points[0].options.data.tuning:
        raise InputError("--tune sets data.tuning for its trials. Leave that option out.")
    rows = sweep.config.rows.values() if sweep.config else []
    taken = {key_of(item) for item in [*sweep.overrides, *(item for row in rows for item in row)]}
    grid = {}
    for item in items:
        values = [override.partition("=")[2] for (override,) in combinations([item])]
        key, values = key_of(item), list(dict.fromkeys(values))
        if len(values) < 2:
            raise InputError(
                f"--tune {item} gives nothing to choose from. Write an option with several "
                "values, as in --tune recipe.lr=0.001,0.003."
            )
        if key in ("seed", "run_dir") or key.partition(".")[0] == "data":
            raise InputError(f"--tune cannot choose {key}. It is for the network and its training.")
        if key in taken:
            raise InputError(
                f"--tune chooses {key} for every row, so neither the command line nor a row of the "
                "sweep may set it too."
            )
        taken.add(key)
        grid[item.partition("=")[0]] = values
    return grid


def _changes(rows: list[Trials]) -> list[str]:
    """The names in a run's variant that the grid changes. Tables pass over them."""
    changes: set[str] = set()
    for trials in rows:
        first, *others = (job.plan.record() for _, job in trials)
        for other in others:
            changes.update(identity.variant(first).differences(identity.variant(other)))
            fixed = identity.setting(first).differences(identity.setting(other))
            if fixed := fixed + [name for name in NETWORK if name in changes]:
                raise InputError(
                    f"These values of --tune change {fixed[0]}, which makes another row or table. "
                    "To compare them, give the option without --tune."
                )
    if not changes:
        raise InputError("These values of --tune make no difference to any row.")

    told_apart: dict[object, Job] = {}
    for (_, job), *_ in rows:
        key = row_and_part(job.plan.record(), changes)
        if told_apart.setdefault(key, job) is not job:
            raise InputError(
                f"The rows {told_apart[key].row_path} and {job.row_path} differ only in what "
                f"--tune changes ({', '.join(sorted(changes))}). Tune another option."
            )
    return sorted(changes)
