"""What a sweep can expect before it starts: its time, its space, and the width of its intervals."""

import json
import logging
import math
import random
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from nlnet.data.samples import Catalog, names_of
from nlnet.options.resolve import resolve
from nlnet.runs.folder import ERROR_FILE
from nlnet.runs.power import MOST_SEEDS, Noise
from nlnet.runs.records import read_text
from nlnet.sweep import local
from nlnet.sweep.jobs import Job
from nlnet.sweep.plan import SweepPlan
from nlnet.sweep.run import fetch_weights
from nlnet.training.callbacks.stopwatch import LEAST_STEPS, Stopwatch, Timing
from nlnet.training.fit import run_length
from nlnet.training.processes.children import job_context

log = logging.getLogger(__name__)

MOST_STEPS, TIMED_PIXELS = 40, 2**22  # of a short run
MORE_SEEDS = (3, 5, 10, 20)  # for which the width is given too


def expected_intervals(plan: SweepPlan) -> str | None:
    """None if the sweep compares nothing, or its videos give no interval."""
    first = plan.jobs[0]
    if len({job.row_path for job in plan.jobs}) < 2:
        return None
    row = [job for job in plan.jobs if job.row_path == first.row_path]
    group_of: dict[str, str] = {}
    for catalog in map(plan.videos.of, row):
        if catalog.scored != "train":
            group_of |= {v.id: v.group or v.name for v in catalog.splits[catalog.scored]}
    sizes = list(Counter(group_of.values()).values())
    if len(sizes) < 2:
        return None

    noise, seeds = Noise.expected(sizes), len({job.options.seed for job in row})
    videos = f"{len(group_of):,} scored videos"
    if len(sizes) < len(group_of):
        videos += f" in {len(sizes):,} groups"
    text = _widths(noise, seeds, videos)
    catalog = plan.videos.of(first)
    if catalog.held_out and catalog.scored == "val" and not first.options.data.folds:
        text += " data.folds=K would score every group."
    return text


def _widths(noise: Noise, seeds: int, videos: str) -> str:
    if noise.hides_everything:
        return f"With {videos}, no difference can show, however many seeds there are."
    more = [f"±{noise.half_width(n):.1f} with {n} seeds" for n in MORE_SEEDS if n > seeds]
    best = f"±{noise.half_width(max(MOST_SEEDS, seeds)):.1f} at best"
    others = f"{', '.join(more)}, and {best}" if more else best
    if seeds == 1:
        return (
            f"One seed cannot show that a row is better. With {videos}, expect Δ to be known to "
            f"{others}."
        )
    return (
        f"With {videos} and {seeds} seeds, expect Δ to be known to roughly "
        f"±{noise.half_width(seeds):.1f} points, so a smaller gain will not show. It would be "
        f"{others}."
    )


class Work(NamedTuple):
    """A job that is left to do."""

    job: Job
    catalog: Catalog


class ShortRun(NamedTuple):
    """One job of a row, cut to a few steps and one scored video."""

    work: Work
    timing: Timing
    fixed_seconds: float  # that any job takes to start, to save and to write its result
    bytes: int


def expected_time(plans: list[SweepPlan], pool: local.LocalPool) -> str | None:
    """Of these plans in turn. None if the jobs are hardly longer than timing them would be."""
    stages = [[Work(job, plan.videos.of(job)) for job in plan.jobs_left] for plan in plans]
    every = [work for stage in stages for work in stage]
    if all(_steps(work)[0] <= 2 * _timed_steps(work.job) for work in every):
        return None
    rows: dict[str, Job] = {}
    for plan in reversed(plans):  # A trial has fewer videos than the job that it chooses for.
        for job in plan.jobs_left:
            if job.row_path not in rows:
                rows[job.row_path] = replace(job, split=plan.videos.split_of(job))
    log.info("Timing a few steps of each row.")
    fetch_weights(list(rows.values()))
    at_once = len(pool.slots([work.job for work in every]))
    catalogs = {work.job.folder: work.catalog for work in every}
    try:
        runs = _run_shortly([Work(j, catalogs[j.folder]) for j in rows.values()], pool, at_once)
    except _ShortRunFailed as error:
        return f"The time cannot be estimated, since a short run failed. {error}"

    each = [_first_time_seconds(run, every) for run in runs.values()]
    seconds = once = sum(max(each[k : k + at_once]) for k in range(0, len(each), at_once))
    for stage in stages:
        slots = [0.0] * at_once
        for work in stage:
            slots[slots.index(min(slots))] += _job_seconds(work, runs[work.job.row_path])
        seconds += max(slots)
    text = f"Expect about {_duration(seconds)} for {len(every)} {'jobs' if every[1:] else 'job'}"
    if at_once > 1:
        text += f", {at_once} at a time"
    if any(run.timing.on_features for run in runs.values()) and once > seconds / 20:
        text += f", of which {_duration(once)} go into extracting features once"
    return f"{text}. {_space(sum(runs[w.job.row_path].bytes for w in every), plans[0].folder)}"


class _ShortRunFailed(Exception):
    pass


def _run_shortly(rows: list[Work], pool: local.LocalPool, at_once: int) -> dict[str, ShortRun]:
    """Through the sweep's own pool and as many at once, so that each gets a real job's share."""
    idle = job_context().Process(target=int)  # The first process takes seconds longer to start.
    idle.start()
    idle.join()
    seed = random.randrange(2**32)  # An earlier estimate has put its videos into the cache.
    runs: dict[str, ShortRun] = {}
    for start in range(0, len(rows), at_once):
        together = list(islice(cycle(rows[start:]), at_once))
        with tempfile.TemporaryDirectory(prefix="nlnet-", ignore_cleanup_errors=True) as folder:
            jobs = [_shortened(w.job, Path(folder, str(n)), seed) for n, w in enumerate(together)]
            for work, job, seconds in zip(together, jobs, _time_jobs(jobs, pool), strict=True):
                runs.setdefault(job.row_path, _read_short_run(work, job.folder, seconds))
    return runs


def _time_jobs(jobs: list[Job], pool: local.LocalPool) -> list[float]:
    began, ends = time.monotonic(), {}
    local.log.disabled = True
    try:
        pool(jobs, lambda job: ends.update({job.name: time.monotonic()}))
    finally:
        local.log.disabled = False
    return [ends[job.name] - began for job in jobs]


def _shortened(job: Job, folder: Path, seed: int) -> Job:
    """It logs nowhere, has none of the user's callbacks, and learns too little to diverge."""
    target = f"{Stopwatch.__module__}.{Stopwatch.__name__}"
    stopwatch = {"_target_": target, "file": str(folder / "timing.json"), "seed": seed}
    ours = {"logger": {"name": "csv"}, "callbacks": {"stopwatch": stopwatch}}
    length = {"max_epochs": -1, "max_steps": _timed_steps(job), "min_epochs": 0, "min_steps": 0}
    options = job.options.model_copy(update=ours).changed(
        run_dir=str(folder),
        recipe={"lr": 1e-6, "precise_bn_batches": 0},
        trainer=length | {"limit_val_batches": 0, "limit_test_batches": 1},
    )
    plan = replace(job.plan, options=options)
    if job.options.callbacks:  # whose code is part of the plan
        plan = resolve(options, plan.plugin_folders)
    return replace(job, name=folder.name, plan=plan)


def _read_short_run(work: Work, folder: Path, seconds: float) -> ShortRun:
    if not (folder / "result.json").exists():
        has_reason = (folder / ERROR_FILE).exists()
        raise _ShortRunFailed(read_text(folder / ERROR_FILE).strip() if has_reason else "")
    timing = Timing(**json.loads(read_text(folder / "timing.json")))
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return ShortRun(work, timing, seconds - timing.timed, size)


def _timed_steps(job: Job) -> int:
    return min(max(TIMED_PIXELS // _pixels_per_step(job), LEAST_STEPS), MOST_STEPS)


def _pixels_per_step(job: Job) -> int:
    recipe = job.options.recipe
    return recipe.batch_size * job.plan.preprocessing.frames * recipe.crop**2


def _steps(work: Work, clips_per_video: float = 1) -> tuple[int, float]:
    """The job's steps and epochs, if nothing stops it early."""
    options, passes = work.job.options, work.job.plan.batch.passes
    clips = round(len(work.catalog.splits["train"]) * clips_per_video)
    batches = math.ceil(clips / options.recipe.batch_size) * passes
    per_epoch = math.ceil(_limited(batches, options.trainer.get("limit_train_batches")) / passes)
    length = run_length(options, clips)
    limits = length["max_steps"], length["max_epochs"] * per_epoch
    steps = min((limit for limit in limits if limit > 0), default=0)
    return steps, steps / max(per_epoch, 1)


def _limited(count: int, limit: float | None) -> float:
    """Lightning's limits are a number, or else a share."""
    if limit is None:
        return count
    return min(count, limit) if isinstance(limit, int) else count * limit


def _job_seconds(work: Work, run: ShortRun) -> float:
    """With a full cache. A row's jobs may differ in their batch or clip, as `long_clips` does."""
    job, catalog, timing = work.job, work.catalog, run.timing
    trainer, views = job.options.trainer, job.plan.preprocessing
    steps, epochs = _steps(work, timing.clips / len(run.work.catalog.splits["train"]))
    step = timing.step * _pixels_per_step(job) / _pixels_per_step(run.work.job)
    view = timing.view * views.frames / run.work.job.plan.preprocessing.frames

    interval = trainer.get("val_check_interval", 1.0)
    if isinstance(interval, float):
        validations = math.floor(epochs / interval) // (trainer.get("check_val_every_n_epoch") or 1)
    else:
        validations = steps * job.plan.batch.passes // interval if isinstance(interval, int) else 0
    val = _limited(len(catalog.splits.get("val", [])), trainer.get("limit_val_batches"))
    scored = _limited(len(catalog.splits[catalog.scored]), trainer.get("limit_test_batches"))
    steps += job.options.recipe.precise_bn_batches // 3  # which have no backward pass
    scored_views = scored * _views_per_video(job, run) * catalog.has_score
    return run.fixed_seconds + steps * step + (validations * val + scored_views) * view


def _views_per_video(job: Job, run: ShortRun) -> float:
    views, catalog = job.plan.preprocessing, run.work.catalog
    windows = run.timing.windows / len(catalog.splits[catalog.scored])
    return (views.test_clips + windows) * views.test_crops


def _first_time_seconds(run: ShortRun, every: list[Work]) -> float:
    """To fill the cache for this row. Its short run found there what earlier rows share with it."""
    job, timing = run.work.job, run.timing
    row = [work.catalog for work in every if work.job.row_path == job.row_path]
    catalogs = list({id(catalog): catalog for catalog in row}.values())

    def videos(split: str | None) -> set[str]:
        """None is the scored one."""
        return {v.id for each in catalogs for v in each.splits.get(split or each.scored, [])}

    if not timing.on_features:
        files = names_of(v for each in catalogs for part in each.splits.values() for v in part)
        return timing.first_clip * len(files)
    pieces = timing.clips / len(run.work.catalog.splits["train"])
    clips = pieces * min(job.options.recipe.clips_per_video or 1, _steps(run.work, pieces)[1])
    views = len(videos(None)) * _views_per_video(job, run) + len(videos("val"))
    return timing.first_clip * clips * len(videos("train")) + timing.first_view * views


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if (count := seconds / size) >= 2:
            return f"{count:.{int(count < 10)}f} {unit}"
    return f"{seconds:.0f} seconds"


def _space(size: int, folder: Path) -> str:
    text = f"That will leave {_bytes(size)} on disk"
    free = shutil.disk_usage(next(each for each in folder.parents if each.exists())).free
    return f"{text}, which has only {_bytes(free)} free." if size > free else f"{text}."


def _bytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"
