"""The notes under a table: what is missing from it, and what a reader could mistake."""

from collections.abc import Iterator, Sequence

from nlnet.runs.power import MOST_SEEDS, Noise
from nlnet.tables.cells import chosen_columns, own_rates
from nlnet.tables.grouping import ResultTable, is_about_blocks
from nlnet.tables.row_names import as_option, differing_options
from nlnet.tables.rows import ResultRow


def notes(table: ResultTable, tables: Sequence[ResultTable]) -> list[str]:
    """`tables` are all that are printed together."""
    found = [*_caveats(table), *_on_videos(table)]
    for row in table.rows:
        for note in [*_on_runs(row, table), *_why_no_difference(row, table)]:
            found.append(f"{row.name}: {note}")
    found += _why_no_interval(table)
    found += _on_close_differences(table)
    found += _on_tuning(table)
    found += _why_separate(table, tables)
    found += _on_versions(table)
    found += _on_columns(table)
    return found


def _caveats(table: ResultTable) -> Iterator[str]:
    """Each once. One that does not hold for every row names its rows."""
    rows_with: dict[str, dict[str, None]] = {}
    finished = [row for row in table.rows if row.results]
    for row in finished:
        for result in row.results:
            for caveat in result.caveats:
                rows_with.setdefault(caveat, {})[row.name] = None
    for caveat, names in rows_with.items():
        yield caveat if len(names) == len(finished) else f"{'; '.join(names)}: {caveat}"


def _on_videos(table: ResultTable) -> Iterator[str]:
    if table.is_of_training_videos:
        yield "These scores are of training videos, and no measure of new ones."
    scored = table.count("videos_scored")
    expected = table.count("videos_expected")
    listed = table.count("videos_listed")
    if scored != expected:
        yield f"Only {scored} of {expected} videos were scored."
    elif scored != listed and not table.groups:
        yield f"Only {scored} of the {listed} listed videos were on disk."
    whole, recordings = table.count("recordings_scored"), table.count("recordings_listed")
    if whole != recordings:
        yield f"Only {whole} of {recordings} recordings were scored whole."
    if table.figure("uneven"):
        chance = table.figure("chance")
        yield f"Classes are uneven: always guessing the commonest has a top-1 of {chance:.1f}."


def _on_runs(row: ResultRow, table: ResultTable) -> Iterator[str]:
    failures: dict[str, list[int | None]] = {}
    for run in row.pending:
        if run and run.status == "failed":
            failures.setdefault(run.reason, []).append(run.seed)
    for reason, seeds in failures.items():
        yield f"{_numbered('seed', seeds)} failed. {reason}".strip()

    for number, seed in row.seeds.items():
        lacking = [part for part in seed.lacking if part]
        if seed.runs and lacking:
            which = _numbered(lacking[0].kind, [part.number for part in lacking])
            yield f"seed {number} lacks {which}, so it has no score. --by-fold shows the rest."
        elif seed.overlaps:
            yield f"seed {number} has no score, since its folds share videos. The data has changed."
        for part, runs in seed.by_part.items():
            if len(runs) > 1:
                scores = [getattr(run.result, f"video_{table.metric}") for run in runs]
                listed = ", ".join("no score" if s is None else f"{s:.1f}" for s in scores)
                of_part = f" of {part}" if part else ""
                yield f"seed {number} has {len(runs)} runs{of_part} ({listed}), which count as one."

    stored_groups = any(result.groups for result in row.results)
    if table.has_groups and not stored_groups and row.interval(table.metric):
        yield "no groups are stored, so its interval takes videos as independent."
    unreadable = [r.training.videos_unreadable or 0 for r in row.results if r.training]
    if any(unreadable):
        yield f"up to {max(unreadable):,} training videos could not be read."


def _why_no_difference(row: ResultRow, table: ResultTable) -> Iterator[str]:
    if row.baseline:
        if row.scores(table.metric) and not row.differences(table.metric):
            yield f"no Δ, because “{row.baseline.name}” has no result for its seeds."
        elif rates := own_rates(row):
            yield (
                f"its Δ includes the effect of another {rates[0]}. --tune gives the baseline the "
                "same choice."
            )
        return
    plain_rows = [other for other in table.rows if not other.has_blocks]
    if not row.has_blocks or row in table.baselines or not plain_rows:
        return
    nearest = min(plain_rows, key=lambda other: len(_other_differences(row, other)))
    reason = "no single row is the same without blocks"
    if keys := _other_differences(row, nearest):
        reason = f"“{nearest.name}” also differs in {', '.join(keys[:3])}"
    yield f"no Δ, because {reason}. --baseline compares them anyway."


def _other_differences(row: ResultRow, other: ResultRow) -> list[str]:
    """Besides their blocks."""
    keys = differing_options([row.variant.options, other.variant.options])
    keys += [key for key in row.variant.differences(other.variant) if key in row.variant.facts]
    return [key for key in keys if not is_about_blocks(key)]


def _why_no_interval(table: ResultTable) -> Iterator[str]:
    scored = [row for row in table.rows if row.finished and row.has_labels]
    names = []
    for row in scored:
        if not row.interval(table.metric) or len(row.scores(table.metric)) < len(row.finished):
            names.append(row.name)
    if not names or table.is_of_training_videos:
        return
    if table.count("groups") == "1":
        yield "The scored videos are all of one group, which gives no interval."
    else:
        which = "these runs" if len(names) == len(scored) else "; ".join(names)
        yield f"Scores for each video are not stored for {which}, so there is no interval."


def _on_close_differences(table: ResultTable) -> Iterator[str]:
    """One note for all the rows with as many seeds, whose intervals include zero."""
    close: dict[int, list[ResultRow]] = {}
    for row in table.rows if "difference" in chosen_columns(table) else []:
        ends = row.difference_interval(table.metric)
        if ends and ends[0] <= 0 <= ends[1]:
            close.setdefault(len(row.differences(table.metric)), []).append(row)
    for seeds, rows in close.items():
        remedy = "Run three seeds or more, to learn whether seeds or test videos limit it."
        if seeds > 1:
            evidence = filter(None, (row.difference_evidence(table.metric) for row in rows))
            unit = "groups" if table.has_groups else "videos"
            remedy = _how_to_narrow(Noise.measured(evidence), seeds, unit)
        yield f"{'; '.join(row.name for row in rows)}: Δ is too close to tell. {remedy}"


def _how_to_narrow(noise: Noise, seeds: int, unit: str) -> str:
    if noise.hides_everything:
        return f"No difference can show on so few test {unit}, however many seeds there are."
    half = noise.half_width(seeds) / 2
    more_seeds, times = noise.seeds_for(half), noise.times_for(half, seeds)
    aim = f"Noise like this gives about ±{2 * half:.1f}. To halve that,"
    more_data = f"{times} times as many test {unit}"
    if more_seeds and times:
        return f"{aim} use about {more_seeds} seeds, or {more_data}."
    if more_seeds:
        return f"{aim} use about {more_seeds} seeds. More test {unit} would do little."
    if times:
        least = noise.half_width(MOST_SEEDS)
        return f"{aim} use about {more_data}. More seeds would stop at ±{least:.1f}."
    # Four times the seeds and the groups quarter every variance, so this always finds a number.
    return f"{aim} use about {noise.seeds_for(half, 4) or 4 * seeds} seeds and 4 times the {unit}."


def _on_tuning(table: ResultTable) -> Iterator[str]:
    for key, values in table.tuning.grid.items() if table.tuning else ():
        try:
            lowest, *inner, highest = sorted(values, key=float)
        except ValueError:  # They have no order.
            continue
        for end, value in (("lowest", lowest), ("highest", highest)) if inner else ():
            if names := [row.name for row in table.rows if value in row.choices(key)]:
                yield f"{'; '.join(names)}: chose the {end} {key}, so a wider grid may do better."


def _why_separate(table: ResultTable, tables: Sequence[ResultTable]) -> Iterator[str]:
    """The first difference from each other table. Options come before what follows from them."""
    reasons = {}
    for other in tables:
        keys = table.setting.differences(other.setting)
        if not keys:  # an older run that fits two tables, since it lacks what sets them apart
            keys = [key for key in other.setting.facts if key not in table.setting.facts]
        if keys:
            reasons[keys[0]] = as_option(table.setting.values.get(keys[0], "not stated"))
    if reasons:
        listed = ", ".join(f"{key} (here {value})" for key, value in reasons.items())
        yield f"The other tables differ in {listed}."


def _on_versions(table: ResultTable) -> Iterator[str]:
    versions = [result.versions for row in table.rows for result in row.results]
    for package in ("nlnet", "torch"):
        used = sorted({each.get(package, "unknown") for each in versions})
        if len(used) > 1:
            yield f"The runs used {package} {' and '.join(used)}."
    # Since 0.4.0 an edit makes another row. 0.3.0 only recorded that there was one.
    if len({each["nlnet source"] for each in versions if "nlnet source" in each}) > 1:
        yield "nlnet's source changed between these runs, which may affect their scores."
    edited = [run for run in table.runs if run.record.earlier_code]
    if edited:
        yield (
            f"{len(edited)} of these runs began before an edit or an upgrade, and were kept. "
            "Each lists its earlier_code in result.json."
        )


def _on_columns(table: ResultTable) -> Iterator[str]:
    shown = chosen_columns(table)
    if grid := table.layout.grid:
        yield f"A cell holds {', '.join(column.header for column in shown.values())}."
        if others := [key for key in table.differing() if key not in grid]:
            yield f"The cells also differ in {', '.join(others)}."
    if {"time", "memory"} & set(table.layout.columns) and table.costs is None:
        yield "These rows have not been timed together. Add --measure."


def _numbered(noun: str, numbers: Sequence[int | None]) -> str:
    distinct = [str(number) for number in dict.fromkeys(numbers)]
    return f"{noun}s {', '.join(distinct)}" if len(distinct) > 1 else f"{noun} {distinct[0]}"
