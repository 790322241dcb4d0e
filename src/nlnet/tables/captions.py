"""A table's caption: what was measured on what, and what ± and the intervals mean."""

from collections.abc import Sequence
from pathlib import PurePath

from nlnet.runs.costs import network_key
from nlnet.runs.identity import OFFICIAL_SPLITS
from nlnet.tables.cells import chosen_columns, short_name
from nlnet.tables.grouping import ResultTable
from nlnet.tables.rows import METRICS


def caption(table: ResultTable) -> str:
    sentences = [heading(table)]
    if clauses := _how_to_read(table):
        text = "; ".join(clauses)
        sentences.append(f"{text[0].upper()}{text[1:]}.")
    sentences.append(_how_tuned(table))
    if {"time", "memory"} & chosen_columns(table).keys():
        sentences.append(how_timed(table))
    return " ".join(filter(None, sentences))


def _how_tuned(table: ResultTable) -> str:
    if table.tuning is None:
        return ""
    grids = [f"{short_name(k)} from {{{', '.join(v)}}}" for k, v in table.tuning.grid.items()]
    part = table.parts[0] if len(table.parts) > 1 else None
    who = f"In each {part.kind}, each row" if part else "Each row"
    return f"{who} chose {' and '.join(grids)} without seeing the scored videos."


def how_timed(table: ResultTable) -> str:
    results = [result for row in table.rows for result in row.results]
    if table.costs is None or not results:
        return ""
    cost = table.costs.networks[network_key(results[0])]
    return (
        f"Time and memory are of float32 inference on {table.costs.hardware}, with clips of "
        f"{'×'.join(map(str, cost.clip))} in batches of {cost.batch}; time is the median ± median "
        f"deviation of {len(cost.milliseconds)} turns."
    )


def heading(table: ResultTable) -> str:
    """The caption's first sentence, which also heads the plot of the scores."""
    if table.has_no_score:
        return f"Networks that were trained on every video of {data_name(table)} have no score."
    quantity = "mAP" if table.is_multi_label else "accuracy"
    measured = f"{quantity} (%) on {_scored_videos(table)}"
    if table.title:
        return f"{table.title.rstrip('.')}: video-level {measured}."
    return f"Video-level {measured}."


def data_name(table: ResultTable) -> str:
    """A benchmark goes by its name, and a user's videos by that of their folder."""
    known = table.setting.values
    source = known["data.root"]
    if source and known["data.name"] in ("folder", "list"):
        return PurePath(source).name
    return known["data.name"]


def interval_scope(table: ResultTable, seed_counts: Sequence[int]) -> str:
    """What the intervals cover, given the number of seeds behind each."""
    videos = "test videos"
    if table.has_groups:
        videos = f"{table.count('groups')} groups of test videos"
    if max(seed_counts) == 1:
        return f"{videos}, but not over seeds"
    if min(seed_counts) == 1:
        return f"{videos}, and over seeds where a row has several"
    return f"seeds and {videos}"


def _scored_videos(table: ResultTable) -> str:
    known = table.setting.values
    split = known.get("split", "scored")
    val = "held-out" if known.get("data.folds") else "validation"
    if known["data.tuning"]:
        val = "tuning"
    kind = {"train": "training", "val": val}.get(split, split)
    videos = f"{table.count('videos_scored') or 'the'} {kind} videos of {data_name(table)}"

    details = []
    if "classes" in known:
        details.append(f"{known['classes']} classes")
    parts = [part for part in table.parts if part]
    if len(parts) > 1 and any(run.is_pooled for run in table.runs):
        details.append(f"{len(parts)} folds pooled")
    elif len(parts) > 1:
        details.append(f"mean of {len(parts)} {parts[0].kind}s")
    elif parts:
        details.append(str(parts[0]))
    elif known.get("data.folds"):  # with --by-fold
        details.append(f"fold {known.get('data.fold', 0)}")
    elif known["data.name"] in OFFICIAL_SPLITS:
        details.append(f"split {known['data.split']}")
    if table.groups:
        details.append(f"only {', '.join(table.groups)}")
    return f"{videos} ({'; '.join(details)})" if details else videos


def _how_to_read(table: ResultTable) -> list[str]:
    metric, shown = table.metric, chosen_columns(table)
    counts = {len(row.scores(metric)) for row in table.rows} - {0}
    if not counts:
        return []
    if counts == {1}:
        clauses = ["each score is from one seed"]
    else:
        seeds = max(counts) if len(counts) == 1 else f"{min(counts)} to {max(counts)}"
        clauses = [f"scores are the mean ± standard deviation over {seeds} seeds"]

    if "difference" in shown:
        against = "each row's baseline"
        if len(table.baselines) == 1:
            against = f"“{table.baselines[0].name}”"
        clauses.append(f"Δ is the difference from {against}, paired by seed")

    seed_counts = []
    for row in table.rows:
        if "interval" in shown and row.interval(metric):
            seed_counts.append(len(row.scores(metric)))
        if "difference" in shown and row.difference_interval(metric):
            seed_counts.append(len(row.differences(metric)))
    if seed_counts:
        scope = interval_scope(table, seed_counts)
        clauses.append(f"brackets are 95% intervals of {METRICS[metric]} over {scope}")
    return clauses
