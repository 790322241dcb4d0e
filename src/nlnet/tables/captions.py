"""The words around a table: what its rows share, and what a reader should know of them."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from nlnet.tables.grouping import METRICS, Row, Table
from nlnet.tables.published import published
from nlnet.tables.row_names import assignment, backbone_name, kind_name, places_name, varies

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
    held_out = " (held out)" if known["split"] == "val" and _is_held_out(known) else ""
    return (
        f"{data}, {known['classes']} classes, {videos} {known['split']} videos{held_out}, "
        f"{known['test_clips']}×{known['test_crops']} views of "
        f"{known['frames']}×{known['test_size']}×{known['test_size']} at stride {known['stride']}"
    )


def notes(table: Table, tables: Sequence[Table]) -> list[str]:
    found = [note for row in table.rows for note in _row_notes(row, table.metrics[0])]
    if any(row.variant.asked["model.nl"] == "none" for row in table.rows) and (
        alone := [row.name for row in table.rows if _lacks_baseline(row, table)]
    ):
        found.append(f"No row without blocks is otherwise the same as: {'; '.join(alone)}.")
    if apart := _what_sets_apart(table, tables):
        found.append(f"Kept apart from the other tables by {', '.join(apart)}.")
    results = [result for row in table.rows for result in row.results]
    for package in ("nlnet", "torch"):
        versions = sorted({result.versions.get(package, "unknown") for result in results})
        if len(versions) > 1:
            found.append(f"The runs used {package} {' and '.join(versions)}.")
    return found


def _lacks_baseline(row: Row, table: Table) -> bool:
    has_blocks = row.variant.asked["model.nl"] != "none"
    return has_blocks and row.baseline is None and row not in table.baselines


def _is_held_out(known: dict[str, Any]) -> bool:
    """Whether val is known to be a hold-out. For class folders, no option says so."""
    return known["data.name"] in ("ucf101", "hmdb51", "list") and not known.get("data.val")


def _shared(table: Table) -> dict[str, Any]:
    """What every row has."""
    first, *others = [row.variant.values for row in table.rows]
    return {k: v for k, v in first.items() if all(k in row and row[k] == v for row in others)}


def _network(table: Table) -> str:
    shared, rows = _shared(table), [row.variant.asked for row in table.rows]
    words = (
        [backbone_name(shared)]
        if "model.arch" in shared and not varies("model.depth", rows)
        else []
    )
    if not words and shared.get("model.depth"):
        words.append(f"ResNet-{shared['model.depth']}")
    if shared.get("model.width", 64) != 64:
        words.append(f"width {shared['model.width']}")
    if "model.pretrained" in shared:
        words.append(f"from {PurePath(shared['model.pretrained'] or 'scratch').name}")
    blocks = [row for row in rows if row["model.nl"] != "none"]
    if blocks:
        first, extents = blocks[0], {row.get("model.nl_extent") for row in blocks}
        same = [
            "" if varies("model.nl", blocks) else kind_name(first),
            "blocks",
            f"over {extents.pop()}" if len(extents) == 1 and None not in extents else "",
            "" if varies("model.nl_at", blocks) else f"after {places_name(first)}",
        ]
        words += [" ".join(filter(None, same))] if any(same[:1] + same[2:]) else []
    return f"Network: {', '.join(words)}" if words else ""


def _recipe(table: Table) -> str:
    trained = [run.trained for run in table.runs if run.trained]
    names = dict.fromkeys(str(each.options["recipe"].get("name")) for each in trained)
    if not names:
        return ""
    shared = _shared(table)
    phrases = {
        "recipe.optimiser": "{}",
        "recipe.lr": "lr {:g}",
        "recipe.batch_size": "batch {}",
        "training.steps": "{:,} steps",
    }
    words = [phrase.format(shared[key]) for key, phrase in phrases.items() if key in shared]
    if videos := table.setting.measured.get("training videos"):
        words.append(f"{videos:,} training videos")
    return ", ".join([f"Recipe: {' or '.join(names)}", *words])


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
    alike = [
        other.setting.values
        for other in tables
        if other is not table and data_and_protocol(other) == data_and_protocol(table)
    ]
    keys = dict.fromkeys(key for values in (own, *alike) for key in values)
    return [
        assignment(key, own.get(key, "unrecorded"))
        for key in keys
        if any(other.get(key) != own.get(key) for other in alike)
    ]
