"""Runs into tables and rows, and each row's baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from nlnet.errors import InputError
from nlnet.models.spec import RESNETS, WITH_SHIFT
from nlnet.runs import identity
from nlnet.runs.costs import Costs, network_key
from nlnet.runs.identity import Key, Part
from nlnet.runs.records import CLASSES_FOR_TOP5, NO_SPLIT, Tuning
from nlnet.tables.row_names import differing_options, name_rows
from nlnet.tables.rows import ResultRow
from nlnet.tables.runs import Run

# A row may have its own, and still be compared with its baseline. The table then shows them.
LEARNING_RATES = ("recipe.lr", "recipe.new_lr_factor")


@dataclass(frozen=True)
class TableLayout:
    """The options of `nlnet table` that say what to show."""

    metric: str | None = None
    columns: Sequence[str] = ()
    grid: Sequence[str] = ()
    bold: bool = False
    label: str | None = None


@dataclass(eq=False)
class ResultTable:
    """Rows that share their data and test protocol."""

    setting: Key
    rows: list[ResultRow]
    layout: TableLayout
    groups: Sequence[str] = ()  # if only these are scored
    costs: Costs | None = None  # of all its networks

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def parts(self) -> Sequence[Part | None]:
        return self.rows[0].parts

    @property
    def title(self) -> str | None:
        titles = {run.title for run in self.runs if run.sweep}
        return titles.pop() if len(titles) == 1 else None

    @property
    def tuning(self) -> Tuning | None:
        """If all its rows were tuned alike."""
        first = self.runs[0].tuning
        return first if all(run.tuning == first for run in self.runs) else None

    @property
    def has_groups(self) -> bool:
        """False if each video is a group of its own."""
        return self.count("groups") not in ("", self.count("videos_scored"))

    @property
    def is_of_training_videos(self) -> bool:
        return self.setting.values.get("split") == "train"

    @property
    def has_no_score(self) -> bool:
        """Whether its networks were trained on every video."""
        return self.setting.values.get("split") == NO_SPLIT

    @property
    def is_multi_label(self) -> bool:
        return any(result.video_map is not None for row in self.rows for result in row.results)

    @property
    def metric(self) -> str:
        """The one that is compared."""
        return "map" if self.is_multi_label else self.layout.metric or "top1"

    @property
    def metrics(self) -> list[str]:
        if self.is_multi_label:
            return ["map"]
        classes = self.setting.facts.get("classes", 0)
        has_top5 = classes >= CLASSES_FOR_TOP5
        wanted = {"top1": True, "top5": has_top5, "mean_class": self.figure("uneven")}
        return [
            metric for metric, is_wanted in wanted.items() if is_wanted or metric == self.metric
        ]

    @property
    def is_partial(self) -> bool:
        results = [result for row in self.rows for result in row.results]
        return any(result.videos_scored < result.videos_expected for result in results)

    @property
    def baselines(self) -> list[ResultRow]:
        return list(dict.fromkeys(row.baseline for row in self.rows if row.baseline))

    def counts(self, field: str) -> list[int]:
        """A field of the results, for each part. Empty unless every part has it."""
        every = [(run.part, getattr(run.result, field, None)) for run in self.runs]
        known = {part: count for part, count in every if count is not None}
        return [known[part] for part in self.parts] if len(known) == len(self.parts) else []

    def count(self, field: str) -> str:
        """`counts` in words: of all folds together, or of each split."""
        counts = self.counts(field)
        if counts and any(run.is_pooled for run in self.runs):
            counts = [sum(counts)]
        elif len(set(counts)) == 1:
            counts = counts[:1]
        return " / ".join(f"{count:,}" for count in counts)

    def figure(self, name: str) -> float | None:
        """One that depends only on the videos, such as "chance"."""
        values = [value for row in self.rows for value in row.scores(name).values()]
        return fmean(values) if values else None

    def differing(self) -> list[str]:
        """The options in which the rows differ."""
        return differing_options([row.variant.options for row in self.rows])


def group(runs: Sequence[Run], baseline: str | None, layout: TableLayout) -> list[ResultTable]:
    """`baseline` is the name of a row, or the folder of one of its runs."""
    tables = [_table(shared, members, layout) for shared, members in _cluster(runs, _table_key)]
    if baseline is not None:
        _choose_baseline(tables, baseline)
    return tables


def _table_key(run: Run) -> Key:
    key, part = identity.setting(run.record), identity.part_of(run.record)
    if part and run.is_apart:
        key.options[f"data.{part.kind}"] = part.number
    if run.videos is not None:  # two runs may have lost as many videos, but not the same ones
        key.facts[identity.in_part("digest of scored videos", part)] = identity.digest(
            sorted(run.videos)
        )
    return key


def _row_key(run: Run) -> Key:
    key = identity.variant(run.record)
    key.facts |= identity.code(run.record).facts
    # No option sets it: a run that began under 0.3.0 goes on without, and a new seed has it.
    key.facts["native positions"] = run.record.model.native_positions
    if run.tuning:  # Its rows and folds share the grid, whatever each chose from it.
        for name in run.tuning.changes:
            key.options.pop(name, None)
            key.facts.pop(name, None)
        key.options["tuned"] = [f"{k}={'|'.join(values)}" for k, values in run.tuning.grid.items()]
    return key


def _table(shared: Key, runs: list[Run], layout: TableLayout) -> ResultTable:
    # A score needs every fold, or each official split that any row has.
    parts: list[Part | None] = [*sorted({run.part for run in runs if run.part})] or [None]
    if runs[0].part and (folds := shared.options.get("data.folds")):
        parts = [Part("fold", number) for number in range(folds)]
    scored = [run for run in runs if run.result and run.videos]
    if len({run.part for run in scored}) > 1 and all(r.videos == scored[0].videos for r in scored):
        for run in runs:  # every fold's network was evaluated on the same other data
            run.is_pooled = False
    clusters = _cluster(runs, _row_key)
    labels = [next((run.row for run in members if run.row), None) for _, members in clusters]
    # A sweep's names tell its own rows apart, but say nothing of how another sweep differs.
    if not all(labels) or len({run.sweep for run in runs if run.row}) > 1:
        labels = [None] * len(clusters)
    names = name_rows(_as_typed(clusters), labels)
    rows = [ResultRow(name, *cluster, parts) for name, cluster in zip(names, clusters, strict=True)]
    for row in rows:
        row.baseline = _own_baseline(row, rows)
    if not all(labels):
        rows = list(dict.fromkeys(line for row in rows for line in _after_baselines(row)))
    return ResultTable(shared, rows, layout, costs=_stored_costs(runs))


def _stored_costs(runs: list[Run]) -> Costs | None:
    """Times that were not measured together cannot be compared."""
    networks = {network_key(run.result) for run in runs if run.result}
    for sweep in dict.fromkeys(run.sweep for run in runs):
        costs = Costs.read(sweep) if sweep else None
        if costs and networks and networks <= costs.networks.keys():
            return costs
    return None


def _cluster(runs: Sequence[Run], key_of: Callable[[Run], Key]) -> list[tuple[Key, list[Run]]]:
    """The sets of runs whose keys agree, each with the facts of all, in the order of `runs`."""
    keys = {run: key_of(run) for run in runs}
    clusters: list[tuple[Key, list[Run]]] = []
    # Runs with the most facts come first, so that one with fewer cannot join two clusters.
    for run in sorted(runs, key=lambda run: -len(keys[run].facts)):
        key = keys[run]
        fitting = [cluster for cluster in clusters if not cluster[0].differences(key)]
        if len(fitting) > 1:
            fitting = [cluster for cluster in fitting if cluster[0] == key] or fitting
        if len(fitting) > 1 and not run.result:  # it has no score to put in the wrong place
            fitting = [max(fitting, key=lambda cluster: _from_sweep(cluster[1], run.sweep))]
        if len(fitting) == 1:
            known, members = fitting[0]
            known.facts |= key.facts
            known.is_upgraded |= key.is_upgraded
            members.append(run)
        else:
            clusters.append((key, [run]))

    positions = {run: number for number, run in enumerate(runs)}
    for _, members in clusters:
        members.sort(key=lambda run: positions[run])
    return sorted(clusters, key=lambda cluster: positions[cluster[1][0]])


def _from_sweep(runs: list[Run], sweep: Path | None) -> int:
    return sum(run.sweep == sweep for run in runs)


def _as_typed(clusters: list[tuple[Key, list[Run]]]) -> list[Key]:
    """The rows' keys for their names, with places and weights as the user gave them."""
    spellings: dict[str, object] = {}
    keys = []
    for key, runs in clusters:
        record = runs[0].record
        options = dict(key.options)
        for name, value in key.options.items():
            if name.startswith("recipe.") and value in (None, []):  # such as no loss of its own
                del options[name]
        if "model.nl_at" in options:
            places = str(options["model.nl_at"])
            options["model.nl_at"] = spellings.setdefault(places, record.model.nl_at)
        if options.get("model.pretrained") == identity.A_FILE and not record.start_job:
            made = record.trained or record
            options["model.pretrained"] = made.options["model"]["pretrained"]
        keys.append(replace(key, options=options))
    return keys


def is_about_blocks(name: str) -> bool:
    return "model.nl" in name or name in ("start.model", "recipe.block_lr_factor")


def _own_baseline(row: ResultRow, rows: list[ResultRow]) -> ResultRow | None:
    """The row that differs only in having no blocks, or else in that and its learning rates.

    A ResNet without blocks is compared with C2D, and a timm network with a temporal shift with
    the same network without the shift.
    """
    arch = row.variant.options["model.arch"]
    if not row.has_blocks:
        arch = "c2d" if arch in RESNETS else arch.removesuffix(WITH_SHIFT)
    wanted = replace(row.variant, options=row.variant.options | {"model.arch": arch})

    same, with_other_plugins, with_other_rates = [], [], []
    for other in rows:
        names = {name for name in wanted.differences(other.variant) if not is_about_blocks(name)}
        if "model.geometry" not in wanted.options:  # as TSM has no choice of it
            names.discard("model.geometry")
        if "tuned" in wanted.options:  # which may have chosen the length of training
            names = {name for name in names if not name.startswith("steps")}
        if not other.has_blocks and not names:
            same.append(other)
        elif not other.has_blocks and names == {"code of the plugins"}:
            with_other_plugins.append(other)  # a baseline need not have loaded the block's plugin
        elif not other.has_blocks and names <= {*LEARNING_RATES, "code of the plugins"}:
            with_other_rates.append(other)
    fitting = same or with_other_plugins or with_other_rates
    return fitting[0] if len(fitting) == 1 and fitting[0] is not row else None


def _after_baselines(row: ResultRow) -> list[ResultRow]:
    return [*_after_baselines(row.baseline), row] if row.baseline else [row]


def _choose_baseline(tables: list[ResultTable], given: str) -> None:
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
