"""Runs into tables and rows, and each row's baseline."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit

from nlnet.errors import InputError
from nlnet.models.spec import RESNETS
from nlnet.runs.records import Result
from nlnet.tables.conditions import Conditions, is_about_blocks, setting, variant
from nlnet.tables.row_names import name_rows
from nlnet.tables.runs import Run

METRICS = {"top1": "top-1", "top5": "top-5", "map": "mAP"}


class Summary(NamedTuple):
    seeds: int
    mean: float
    deviation: float | None = None  # the sample standard deviation; one seed has none
    interval: tuple[float, float] | None = None  # Student's 95% interval for the mean


def summarise(values: list[float]) -> Summary | None:
    if (n := len(values)) < 2:
        return Summary(1, values[0]) if values else None
    mean, half = fmean(values), float(stdtrit(n - 1, 0.975)) * stdev(values) / n**0.5
    return Summary(n, mean, stdev(values), (mean - half, mean + half))


@dataclass(eq=False)
class Row:
    """Runs that differ in nothing but the seed."""

    name: str
    variant: Conditions
    runs: list[Run]
    baseline: "Row | None" = None

    @property
    def has_blocks(self) -> bool:
        return self.variant.asked["model.nl"] != "none"

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs if run.result]

    @property
    def finished(self) -> dict[int | None, list[Run]]:
        """By seed. A seed has several runs if it was repeated or its folder was copied."""
        runs = [run for run in self.runs if run.result]
        return {run.seed: [same for same in runs if same.seed == run.seed] for run in runs}

    @property
    def pending(self) -> list[Run]:
        """One run for each seed that has no result."""
        done = self.finished
        return list({run.seed: run for run in self.runs if run.seed not in done}.values())

    def scores(self, metric: str) -> dict[int | None, float]:
        found = [(result.seed, getattr(result, f"video_{metric}")) for result in self.results]
        found = [(seed, score) for seed, score in found if score is not None]
        return {seed: fmean(score for same, score in found if same == seed) for seed, _ in found}

    def summary(self, metric: str) -> Summary | None:
        return summarise(list(self.scores(metric).values()))

    def differences(self, metric: str) -> list[float]:
        """For the seeds that both have. A seed gives every variant the same start and clips."""
        theirs = self.baseline.scores(metric) if self.baseline else {}
        return [score - theirs[s] for s, score in self.scores(metric).items() if s in theirs]

    def difference(self, metric: str) -> Summary | None:
        return summarise(self.differences(metric))

    def speeds(self) -> dict[str, float]:
        """Training clips a second, by the hardware that they were measured on."""
        by_hardware = defaultdict(list)
        for result in self.results:
            if result.training:
                hardware = f"{result.training.devices} × {result.device or 'unrecorded device'}"
                model = result.options.get("model", {})
                hardware += " compiled" if model.get("compile") else ""
                hardware += " recomputing" if model.get("checkpoint_activations") else ""
                by_hardware[hardware].append(result.training.clips_per_second)
        return {hardware: fmean(speeds) for hardware, speeds in by_hardware.items()}


@dataclass(eq=False)
class Table:
    """Rows that share their data and test protocol."""

    setting: Conditions
    rows: list[Row]
    usual: list[str]  # the values that vary, but that the rows' names leave unsaid

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def metrics(self) -> list[str]:
        """The first is the one that is compared."""
        if any(result.video_map is not None for row in self.rows for result in row.results):
            return ["map"]
        return ["top1", "top5"] if self.setting.measured.get("classes", 0) > 5 else ["top1"]

    @property
    def is_partial(self) -> bool:
        counts = self.setting.measured
        return counts.get("videos_scored", 0) < counts.get("videos_expected", 0)

    @property
    def baselines(self) -> list[Row]:
        return list(dict.fromkeys(row.baseline for row in self.rows if row.baseline))


def group(runs: Sequence[Run], baseline: str | None = None) -> list[Table]:
    """`baseline` is the name of a row, or the folder of one of its runs."""
    tables = [_table(shared, members) for shared, members in _cluster(runs, setting)]
    if baseline is not None:
        _choose_baseline(tables, baseline)
    return tables


def _table(shared: Conditions, runs: list[Run]) -> Table:
    clusters = _cluster(runs, variant)
    labels = [next((run.row for run in members if run.row), None) for _, members in clusters]
    # A sweep's names tell its own rows apart, but say nothing of how another sweep differs.
    if not all(labels) or len({run.sweep for run in runs if run.row}) > 1:
        labels = [None] * len(clusters)
    names, usual = name_rows([conditions for conditions, _ in clusters], labels)
    rows = [Row(name, *cluster) for name, cluster in zip(names, clusters, strict=True)]
    for row in rows:
        row.baseline = _own_baseline(row, rows)
    if not all(labels):
        rows = list(dict.fromkeys(line for row in rows for line in _after_baselines(row)))
    return Table(shared, rows, usual)


def _cluster(
    runs: Sequence[Run], describe: Callable[[Run], Conditions]
) -> list[tuple[Conditions, list[Run]]]:
    """Runs that agree, with all that is known of them, in the order of `runs`."""
    described = {run: describe(run) for run in runs}
    clusters: list[tuple[Conditions, list[Run]]] = []
    # The best-described runs found the clusters, so that vaguer ones cannot bridge two of them.
    for run in sorted(runs, key=lambda run: -len(described[run].measured)):
        own = described[run]
        fitting = [cluster for cluster in clusters if cluster[0].agrees_with(own)]
        fitting = [cluster for cluster in fitting if cluster[0] == own] or fitting
        if not fitting or (len(fitting) > 1 and run.result):
            clusters.append((own, [run]))
            continue
        known, members = max(fitting, key=lambda c: sum(m.sweep == run.sweep for m in c[1]))
        known.measured |= own.measured
        members.append(run)
    position = {run: number for number, run in enumerate(runs)}.__getitem__
    clusters = [(known, sorted(members, key=position)) for known, members in clusters]
    return sorted(clusters, key=lambda cluster: position(cluster[1][0]))


def _own_baseline(row: Row, rows: list[Row]) -> Row | None:
    """The same without blocks. For an I3D that has none, the same as a C2D."""

    def backbone(other: Row) -> Conditions:
        asked = {k: v for k, v in other.variant.asked.items() if not is_about_blocks(k)}
        return Conditions(asked, other.variant.measured)

    wanted = backbone(row)
    if not row.has_blocks and wanted.asked["model.arch"] in RESNETS:
        wanted.asked["model.arch"] = "c2d"
    fitting = [one for one in rows if not one.has_blocks and backbone(one).agrees_with(wanted)]
    return fitting[0] if len(fitting) == 1 and fitting[0] is not row else None


def _after_baselines(row: Row) -> list[Row]:
    return [*_after_baselines(row.baseline), row] if row.baseline else [row]


def _choose_baseline(tables: list[Table], given: str) -> None:
    folder = Path(given).resolve()
    rows = [row for table in tables for row in table.rows]
    chosen = [row for row in rows if row.name == given]
    chosen = chosen or [r for r in rows if any(run.folder.is_relative_to(folder) for run in r.runs)]
    if not chosen or any(sum(row in chosen for row in table.rows) > 1 for table in tables):
        names = "; ".join(dict.fromkeys(row.name for row in rows))
        raise InputError(
            f"--baseline {given} does not name one row. Give a run's folder, or one of: {names}."
        )
    for table in tables:
        if baseline := next((row for row in chosen if row in table.rows), None):
            for row in table.rows:
                row.baseline = None if row is baseline else baseline
