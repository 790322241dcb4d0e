"""The words around a table: what its rows share, and what a reader should know of them."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from nlnet.runs.identity import LATER_OPTIONS
from nlnet.tables.grouping import METRICS, Row, Table
from nlnet.tables.published import published
from nlnet.tables.row_names import assignment, backbone_name, kind_name, places_name

_DATA_SETS = {
    "builtin": "Built-in task",
    "charades": "Charades",
    "hmdb51": "HMDB51",
    "kinetics400": "Kinetics-400",
    "kinetics600": "Kinetics-600",
    "kinetics700": "Kinetics-700",
    "ssv2": "Something-Something v2",
    "ucf101": "UCF101",
}
_RECIPE = {
    "recipe.optimiser": "{}",
    "recipe.lr": "lr {:g}",
    "recipe.batch_size": "batch {}",
    "training.steps": "{:,} steps",
}


def title(table: Table) -> str | None:
    titles = {run.title for run in table.runs if run.sweep}
    return titles.pop() if len(titles) == 1 else None


def caption(table: Table) -> str:
    sentences = [title(table), data_and_protocol(table), _network(table), _recipe(table)]
    if table.usual:
        sentences.append(f"Unless a row says otherwise, {', '.join(table.usual)}")
    return " ".join(f"{s.rstrip('.')}." for s in [*sentences, *_columns(table)] if s)


def data_name(table: Table) -> str:
    known = table.setting.values
    name = known["data.name"]
    data = _DATA_SETS.get(name) or f"Videos in {PurePath(known.get('data.root') or '').name}"
    return f"{data} split {known['data.split']}" if name in ("ucf101", "hmdb51") else data


def data_and_protocol(table: Table) -> str:
    known, data = table.setting.values, data_name(table)
    if "videos_scored" not in known:
        return data
    scored, listed = known["videos_scored"], known["videos_listed"]
    videos = f"{scored:,}"
    if table.is_partial:
        videos = f"only {scored:,} of {known['videos_expected']:,}"
    elif scored < listed:
        videos = f"the {scored:,} on disk of {listed:,} listed"
    # Only here do the options say that val is a hold-out.
    is_drawn = known["data.name"] in ("ucf101", "hmdb51", "list") and not known.get("data.val")
    videos += f" {known['split']} videos" + " (held out)" * (is_drawn and known["split"] == "val")
    views = "{test_clips}×{test_crops} views of {frames}×{test_size}×{test_size} at stride {stride}"
    return f"{data}, {known['classes']} classes, {videos}, {views.format_map(known)}"


def notes(table: Table, tables: Sequence[Table]) -> list[str]:
    found = [note for row in table.rows for note in _row_notes(row, table.metrics[0])]
    alone = [
        r.name for r in table.rows if r.has_blocks and not (r.baseline or r in table.baselines)
    ]
    if alone and not all(row.has_blocks for row in table.rows):
        found.append(f"No row without blocks is otherwise the same as: {'; '.join(alone)}.")
    if apart := _what_sets_apart(table, tables):
        found.append(f"Kept apart from the other tables by {', '.join(apart)}.")
    results = [result for row in table.rows for result in row.results]
    for package in ("nlnet", "torch"):
        if len(used := sorted({each.versions.get(package, "unknown") for each in results})) > 1:
            found.append(f"The runs used {package} {' and '.join(used)}.")
    return found


def _shared(table: Table, blocks_only: bool = False) -> dict[str, Any]:
    """What every row has."""
    rows = [row.variant.values for row in table.rows if row.has_blocks or not blocks_only] or [{}]
    return {k: v for k, v in rows[0].items() if all(k in row and row[k] == v for row in rows)}


def _network(table: Table) -> str:
    shared = _shared(table)
    words = [backbone_name(shared)] if "model.arch" in shared else []
    if not words and "model.depth" in shared:
        words.append(f"ResNet-{shared['model.depth']}")
    if shared.get("model.width", 64) != 64:
        words.append(f"width {shared['model.width']}")
    words += _stated(shared, "model.arch_options.", "checkpoint")
    if "model.pretrained" in shared:
        words.append(f"from {PurePath(shared['model.pretrained'] or 'scratch').name}")
    blocks = _shared(table, blocks_only=True)
    kind = f"{kind_name(blocks)} " if "model.nl" in blocks else ""
    where = f" over {blocks['model.nl_extent']}" if "model.nl_extent" in blocks else ""
    where += f" after {places_name(blocks)}" if "model.nl_at" in blocks else ""
    words += [f"{kind}blocks{where}"] if kind or where else []
    words += _stated(blocks, "model.nl_options.")
    return f"Network: {', '.join(words)}" if words else ""


def _recipe(table: Table) -> str:
    names = dict.fromkeys(
        str(r.trained.options["recipe"].get("name")) for r in table.runs if r.trained
    )
    shared = _shared(table)
    words = [phrase.format(shared[key]) for key, phrase in _RECIPE.items() if key in shared]
    if videos := table.setting.measured.get("training videos"):
        words.append(f"{videos:,} training videos")
    words += _stated(shared, "callbacks.", *(key for key in LATER_OPTIONS if "recipe." in key))
    return ", ".join([f"Recipe: {' or '.join(names)}", *words]) if names else ""


def _stated(values: dict[str, Any], *prefixes: str) -> list[str]:
    return [assignment(key, value) for key, value in values.items() if key.startswith(prefixes)]


def _columns(table: Table) -> Iterator[str]:
    metric = table.metrics[0]
    if any(len(row.scores(metric)) > 1 for row in table.rows):
        yield "Video-level percent, as mean ± sample standard deviation over seeds"
    elif any(row.scores(metric) for row in table.rows):
        yield "Video-level percent, from one seed each"
    differences = [found for row in table.rows if (found := row.difference(metric))]
    if differences:
        baselines = table.baselines
        against = f"“{baselines[0].name}”" if len(baselines) == 1 else "the row under “against”"
        yield f"Δ is the difference in {METRICS[metric]} from {against}, paired by seed"
        if any(difference.interval for difference in differences):
            yield "Its 95% t interval covers the choice of seeds, not of test videos"
    hardware = {name for row in table.rows for name in row.speeds()}
    if len(hardware) == 1:
        yield f"Training speed is on {hardware.pop()}"
    if any(published(row) for row in table.rows):
        yield "Published figures are from Wang et al. (CVPR 2018), on their copy of the data"


def _row_notes(row: Row, metric: str) -> Iterator[str]:
    failures: dict[str, list[str]] = {}
    for run in row.pending:
        if run.status == "failed":
            failures.setdefault(run.reason, []).append(str(run.seed))
    for reason, seeds in failures.items():
        which = f"seed{'s' if len(seeds) > 1 else ''} {', '.join(seeds)}"
        yield f"{row.name}: {which} failed. {reason}".strip()
    for seed, runs in row.finished.items():
        if len(runs) > 1:
            scores = [getattr(run.result, f"video_{metric}") for run in runs]
            listed = ", ".join("no score" if s is None else f"{s:.1f}" for s in scores)
            yield f"{row.name}: seed {seed} has {len(runs)} runs ({listed}), which count as one."
    if row.baseline and row.scores(metric) and not row.differences(metric):
        yield f"{row.name}: no Δ, because “{row.baseline.name}” has no result for its seeds."
    lost = [result.training.videos_unreadable for result in row.results if result.training]
    if any(lost):
        yield f"{row.name}: up to {max(lost):,} training videos could not be read."


def _what_sets_apart(table: Table, tables: Sequence[Table]) -> list[str]:
    """Only where two captions would not show it."""
    own = table.setting.values
    alike = [t.setting.values for t in tables if data_and_protocol(t) == data_and_protocol(table)]
    keys = dict.fromkeys(key for values in alike for key in values)
    apart = [key for key in keys if any(other.get(key) != own.get(key) for other in alike)]
    return [assignment(key, own.get(key, "unrecorded")) for key in apart]
