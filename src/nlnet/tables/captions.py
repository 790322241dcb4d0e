"""The words around a table: what its rows share, and what a reader should know of them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from nlnet.models.spec import ModelSpec
from nlnet.runs.identity import LATER_OPTIONS, OUR_SOURCE
from nlnet.tables.cells import chosen
from nlnet.tables.grouping import ResultTable
from nlnet.tables.row_names import assignment, backbone_name, kind_name, places_name
from nlnet.tables.rows import METRICS, ResultRow
from nlnet.tables.runs import OFFICIAL_SPLITS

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
}


def title(table: ResultTable) -> str | None:
    titles = {run.title for run in table.runs if run.sweep}
    return titles.pop() if len(titles) == 1 else None


def caption(table: ResultTable) -> str:
    sentences = [title(table), data_and_protocol(table), _network(table), _recipe(table)]
    if table.usual and not table.layout.grid:
        sentences.append(f"Unless a row says otherwise, {', '.join(table.usual)}")
    return " ".join(f"{s.rstrip('.')}." for s in [*sentences, *_columns(table)] if s)


def data_name(table: ResultTable) -> str:
    known = table.setting.values
    source = known.get("data.list") or known.get("data.root") or ""
    data = _DATA_SETS.get(known["data.name"]) or f"Videos in {PurePath(source).name}"
    if known["data.name"] in OFFICIAL_SPLITS:
        splits = sorted({run.options["data.split"] for run in table.runs})
        data += f"{', mean of' if len(splits) > 1 else ''} {_numbered('split', splits)}"
    if not (folds := known.get("data.folds")):
        return data
    if table.parts == [None]:
        return f"{data}, only fold {known.get('data.fold', 0)} of folds 0 to {folds - 1}"
    is_pooled = "split" not in known or any(run.is_pooled for run in table.runs)
    return f"{data}, {folds} folds pooled" if is_pooled else f"{data}, mean of {folds} folds"


def data_and_protocol(table: ResultTable) -> str:
    known, data = table.setting.values, data_name(table)
    if "classes" not in known:
        return data
    scored, expected, listed = (
        _count(table, f"videos_{n}") for n in ("scored", "expected", "listed")
    )
    kind = _kind_of_videos(known)
    if table.groups:
        videos = f"{scored} {kind} (only {_numbered('group', table.groups)})"
    elif scored != expected:
        videos = f"only {scored} of {expected} {kind}"
    elif scored != listed:
        videos = f"the {scored} on disk of {listed} listed {kind}"
    else:
        videos = f"{scored} {kind}"
    words = [data, f"{known['classes']} classes", videos.strip()]
    views = "{test_clips}×{test_crops} views of {frames}×{test_size}×{test_size}".format_map(known)
    spacing = f"at stride {known['stride']}" if known["sampling"] == "dense" else "across the video"
    return ", ".join([*words, f"{views} {spacing}"])


def interval_scope(table: ResultTable, seeds: Iterable[int]) -> str:
    """What intervals from these numbers of seeds cover."""
    groups = _groups(table)
    are_splits = len(table.parts) > 1 and not table.setting.values.get("data.folds")
    where = "in each split" if are_splits else "here"
    videos = f"test groups ({groups} {where})" if groups else "test videos, taken as independent"
    counts = set(seeds)
    if counts == {1}:
        return f"the choice of {videos}, but not of seeds"
    return f"the choice of seeds{' (where there are several)' * (1 in counts)} and of {videos}"


def notes(table: ResultTable, tables: Sequence[ResultTable]) -> list[str]:
    found = [note for row in table.rows for note in _row_notes(row, table)]
    alone = [
        r.name for r in table.rows if r.has_blocks and not (r.baseline or r in table.baselines)
    ]
    if alone and not all(row.has_blocks for row in table.rows):
        found.append(f"No row without blocks is otherwise the same as: {'; '.join(alone)}.")
    found += _why_no_interval(table)
    if (grid := table.layout.grid) and (more := [k for k in table.differing() if k not in grid]):
        found.append(f"The cells also differ in {', '.join(more)}.")
    if apart := _what_sets_apart(table, tables):
        found.append(f"Kept apart from the other tables by {', '.join(apart[:4])}.")
    results = [result for row in table.rows for result in row.results]
    for package in ("nlnet", "torch"):
        if len(used := sorted({each.versions.get(package, "unknown") for each in results})) > 1:
            found.append(f"The runs used {package} {' and '.join(used)}.")
    if len({each.versions.get(OUR_SOURCE) for each in results} - {None}) > 1:
        found.append("nlnet's source changed between these runs, which may affect their scores.")
    return found


def _count(table: ResultTable, field: str) -> str:
    """Of all folds together, or of each split. Empty until every part has a result."""
    counts = table.counts(field)
    if counts and any(run.is_pooled for run in table.runs):
        return f"{sum(counts):,}"
    return " / ".join(f"{count:,}" for count in (counts[:1] if len(set(counts)) == 1 else counts))


def _groups(table: ResultTable) -> str:
    """Their number, unless each video is its own."""
    groups = _count(table, "groups")
    return "" if groups == _count(table, "videos_scored") else groups


def _kind_of_videos(known: dict[str, Any]) -> str:
    if known["split"] != "val":
        return "training videos" if known["split"] == "train" else f"{known['split']} videos"
    if known.get("data.folds"):
        return "held-out videos"
    # Only here do the options say that val is a hold-out.
    is_listed = known.get("data.val") or known.get("data.list")
    is_drawn = known["data.name"] in (*OFFICIAL_SPLITS, "list") and not is_listed
    return "val videos (held out)" if is_drawn else "val videos"


def _range(counts: set[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _numbered(noun: str, numbers: Sequence[object]) -> str:
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def _shared(table: ResultTable, blocks_only: bool = False) -> dict[str, Any]:
    """What every row has."""
    rows = [row.variant.values for row in table.rows if row.has_blocks or not blocks_only] or [{}]
    return {k: v for k, v in rows[0].items() if all(k in row and row[k] == v for row in rows)}


def _network(table: ResultTable) -> str:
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
    for name in ("nl_subsample", "nl_scale", "nl_norm", "nl_position"):  # which not all kinds have
        values = {row.variant.values.get(f"model.{name}") for row in table.rows} - {None}
        if len(values) == 1 and values != {getattr(ModelSpec, name)}:
            words.append(assignment(name, values.pop()))
    return f"Network: {', '.join(words)}" if words else ""


def _recipe(table: ResultTable) -> str:
    trained = [run.trained for run in table.runs if run.trained]
    names = dict.fromkeys(str(each.options["recipe"].get("name")) for each in trained)
    shared = _shared(table)
    words = [phrase.format(shared[key]) for key, phrase in _RECIPE.items() if key in shared]
    if (factor := shared.get("recipe.new_lr_factor", 1)) != 1:
        words.append(f"new layers at {factor:g}× the lr")
    for field, noun in (("steps", "steps"), ("videos", "training videos")):
        if counts := {getattr(each, field) for each in trained} - {None}:
            words.append(f"{_range(counts)} {noun}")
    first = shared.get("recipe.train_from", "conv1")  # only loaded layers are ever frozen
    if first != "conv1" and any(row.variant.asked.get("model.pretrained") for row in table.rows):
        words.append(f"pretrained layers before {'the ' * (first == 'head')}{first} frozen")
    words += ["frozen batch norm"] if shared.get("model.frozen_bn") else []
    later = [key for key in LATER_OPTIONS if key.startswith("recipe.") and "sampling" not in key]
    words += _stated(shared, "callbacks.", *later)
    return ", ".join([f"Recipe: {' or '.join(names)}", *words]) if names else ""


def _stated(values: dict[str, Any], *prefixes: str) -> list[str]:
    return [assignment(key, value) for key, value in values.items() if key.startswith(prefixes)]


def _columns(table: ResultTable) -> Iterator[str]:
    rows, metric, shown = table.rows, table.metric, chosen(table)
    if table.setting.values.get("split") == "train":
        yield "These scores are of training videos, and no measure of new ones"
    if table.layout.grid:
        yield f"A cell holds {', '.join(column.header for column in shown.values())}"
    counts = {len(row.scores(metric)) for row in rows} - {0}
    if counts == {1}:
        yield "Video-level percent, from one seed each"
    elif counts:
        spread = f"sample standard deviation over {_range(counts)} seeds"
        yield f"Video-level percent, as mean ± {spread}"
    if table.figure("uneven"):
        chance = table.figure("chance")
        yield f"Classes are uneven: always guessing the commonest has a top-1 of {chance:.1f}"
    seeds = []
    if "interval" in shown:
        seeds += [len(row.scores(metric)) for row in rows if row.interval(metric)]
        yield f"The 95% CI is that of {METRICS[metric]}" if len(table.metrics) > 1 else ""
    if "difference" in shown:
        baselines = table.baselines
        against = f"“{baselines[0].name}”" if len(baselines) == 1 else "the row under “against”"
        yield f"Δ is the difference in {METRICS[metric]} from {against}, paired by seed"
        seeds += [
            len(r.differences(metric)) for r in rows if r.interval(metric, of_difference=True)
        ]
    if seeds:
        yield f"Intervals cover {interval_scope(table, seeds)}"
    hardware = {name for row in rows for name in row.speeds()}
    if len(hardware) == 1 and "speed" in shown:
        yield f"Training speed is on {hardware.pop()}"


def _row_notes(row: ResultRow, table: ResultTable) -> Iterator[str]:
    metric, failures = table.metric, dict[str, dict[int | None, None]]()
    for run in row.pending:
        if run and run.status == "failed":
            failures.setdefault(run.reason, {})[run.seed] = None
    for reason, seeds in failures.items():
        yield f"{row.name}: {_numbered('seed', list(seeds))} failed. {reason}".strip()
    for number, seed in row.seeds.items():
        name = f"{row.name}: seed {number}"
        if seed.runs and (lacking := [part for part in seed.lacking if part]):
            which = _numbered(lacking[0].kind, [part.number for part in lacking])
            yield f"{name} lacks {which}, so it has no score. --by-fold shows the rest."
        elif seed.overlaps:
            yield f"{name} has no score, since its folds share videos. The data has changed."
        for part, runs in seed.by_part.items():
            if len(runs) > 1:
                scores = [getattr(run.result, f"video_{metric}") for run in runs]
                listed = ", ".join("no score" if s is None else f"{s:.1f}" for s in scores)
                of = f" of {part}" if part else ""
                yield f"{name} has {len(runs)} runs{of} ({listed}), which count as one."
    if row.baseline and row.scores(metric) and not row.differences(metric):
        yield f"{row.name}: no Δ, because “{row.baseline.name}” has no result for its seeds."
    if _groups(table) and row.interval(metric) and not any(r.groups for r in row.results):
        yield f"{row.name}: no groups are stored, so its interval takes videos as independent."
    lost = [result.training.videos_unreadable for result in row.results if result.training]
    if any(lost):
        yield f"{row.name}: up to {max(lost):,} training videos could not be read."


def _why_no_interval(table: ResultTable) -> list[str]:
    metric = table.metric
    rows = [row for row in table.rows if row.finished and row.has_labels]
    names = [
        r.name for r in rows if not r.interval(metric) or len(r.scores(metric)) < len(r.finished)
    ]
    if not names or table.setting.values.get("split") == "train":
        return []
    if _count(table, "groups") == "1":
        return ["The scored videos are all of one group, which gives no interval."]
    which = "these runs" if len(names) == len(rows) else "; ".join(names)
    return [f"Scores for each video are not stored for {which}, so there is no interval."]


def _what_sets_apart(table: ResultTable, tables: Sequence[ResultTable]) -> list[str]:
    """Only where two captions would not show it."""
    own = table.setting.values
    alike = [t.setting.values for t in tables if data_and_protocol(t) == data_and_protocol(table)]
    keys = dict.fromkeys(key for values in alike for key in values)
    apart = [key for key in keys if any(other.get(key) != own.get(key) for other in alike)]
    return [assignment(key, own.get(key, "unrecorded")) for key in apart]
