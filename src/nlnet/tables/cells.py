"""A table's cells: rounded for reading, or as plain numbers for a spreadsheet."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nlnet.errors import InputError
from nlnet.runs.events import EVENT_METRICS
from nlnet.tables.grouping import LEARNING_RATES, ResultTable
from nlnet.tables.row_names import as_option
from nlnet.tables.rows import METRICS, Bounds, ResultRow, RowCost, Summary


@dataclass
class Column:
    header: str
    cells: list[str]
    is_text: bool = False  # and so aligned left
    bold: Sequence[int] = ()  # the numbers of these cells


def columns(table: ResultTable) -> list[Column]:
    """As they are printed."""
    if table.layout.grid:
        return _grid(table)
    names = Column("model", [row.name for row in table.rows], is_text=True)
    shown = [names, *_option_columns(table), *chosen_columns(table).values()]
    states = [status(row, table) for row in table.rows]
    if any(states):
        shown.append(Column("status", states, is_text=True))
    return shown


def chosen_columns(table: ResultTable) -> dict[str, Column]:
    """By their names in `--columns`: those asked for that have something to show."""
    names = list(table.layout.columns or _default_columns(table))
    if "difference" in names and len(table.baselines) > 1:  # or Δ would not say from what
        names.insert(names.index("difference") + 1, "against")
    every = {name: _column(table, name) for name in names}
    return {name: column for name, column in every.items() if any(column.cells)}


def record(row: ResultRow, table: ResultTable) -> dict[str, object]:
    """A line of the CSV: unrounded, with the same keys for any table. None is an empty cell."""
    values: dict[str, object] = {"model": row.name, "seeds": len(row.finished)}
    for metric in METRICS | EVENT_METRICS:
        is_empty = metric == "top5" and table.setting.facts.get("classes", 0) <= 5  # it is 100
        summary = None if is_empty else row.summary(metric)
        values[metric] = summary.mean if summary else None
        values[f"{metric}_sd"] = summary.deviation if summary else None

    score_low, score_high = row.interval(table.metric) or (None, None)
    difference = row.difference(table.metric)
    difference_low, difference_high = row.difference_interval(table.metric) or (None, None)
    cost = row.cost(table.costs)
    chosen = [f"{key}={'/'.join(row.choices(key))}" for key in _tuned(table) if row.choices(key)]
    return values | {
        "metric": table.metric,
        "score_low": score_low,
        "score_high": score_high,
        "chance": table.figure("chance"),
        "baseline": row.baseline.name if row.baseline else None,
        "pairs": difference.seeds if difference else None,
        "difference": difference.mean if difference else None,
        "difference_low": difference_low,
        "difference_high": difference_high,
        "choice": " ".join(chosen),
        "parameters": row.size("parameters"),
        "multiply_adds": row.size("multiply_adds"),
        "milliseconds": cost.milliseconds if cost else None,
        "milliseconds_deviation": cost.deviation if cost else None,
        "peak_bytes": cost.peak_bytes if cost else None,
        "hardware": table.costs.hardware if table.costs else None,
        "videos_scored": sum(table.counts("videos_scored")) or None,
        "videos_expected": sum(table.counts("videos_expected")) or None,
        "status": status(row, table),
    }


def status(row: ResultRow, table: ResultTable) -> str:
    flags = {
        "no score": table.has_no_score,
        "no labels": not row.has_labels and not table.has_no_score,
        "training videos": table.is_of_training_videos,
        "partial": table.is_partial,
        "folds overlap": any(seed.overlaps for seed in row.seeds.values()),
    }
    words = [word for word, applies in flags.items() if applies and row.results]
    part = table.parts[0] if len(table.parts) > 1 else None
    states = Counter(run.status if run else "missing" for run in row.pending)
    for state, count in states.items():
        how_many = _counted(count, part.kind) if part else count
        words.append(f"{how_many} {state}")
    return ", ".join(words)


def _default_columns(table: ResultTable) -> list[str]:
    if table.layout.grid:
        return [table.metric]
    names = ["seeds"]
    if len({_blocks(row) for row in table.rows if row.has_blocks}) > 1:
        names.insert(0, "blocks")
    one_seed = any(len(row.scores(table.metric)) == 1 for row in table.rows)
    for metric in table.metrics:
        names.append(metric)
        if metric == table.metric and one_seed:  # which has no ±
            names.append("interval")
    return [*names, "difference", *EVENT_METRICS, "params", "mult_adds", "time", "memory"]


def short_name(option: str) -> str:
    return option.lstrip("+").rpartition(".")[2]


def own_rates(row: ResultRow) -> list[str]:
    """The learning rates in which it differs from its baseline."""
    differing = row.variant.differences(row.baseline.variant) if row.baseline else []
    return [key for key in LEARNING_RATES if key in differing]


def _tuned(table: ResultTable) -> list[str]:
    grids = [run.tuning.grid for run in table.runs if run.tuning]
    return list(dict.fromkeys(key for grid in grids for key in grid))


def _option_columns(table: ResultTable) -> list[Column]:
    """How the rows were trained, where that differs and their names do not say so."""
    keys = [key for row in table.rows for key in own_rates(row) if f"{key}=" not in row.name]
    shown = []
    for key in dict.fromkeys(_tuned(table) + keys):
        cells = []
        for row in table.rows:
            fixed = as_option(row.variant.options[key]) if key in row.variant.options else ""
            cells.append(" / ".join(row.choices(key)) or fixed)
        shown.append(Column(short_name(key), cells))
    return shown


def _column(table: ResultTable, name: str) -> Column:
    rows, metric = table.rows, table.metric
    match name:
        case "blocks":
            return Column("blocks", [str(_blocks(row)) for row in rows])
        case "seeds":
            return Column("seeds", [str(len(row.finished)) for row in rows])
        case "interval":
            return Column("95% CI", [_brackets(row.interval(metric)) for row in rows])
        case "difference":
            has_interval = any(row.difference_interval(metric) for row in rows)
            header = "Δ [95% CI]" if has_interval else "Δ"
            return Column(header, [_difference(row, metric) for row in rows])
        case "against":
            names = [row.baseline.name if row.baseline else "" for row in rows]
            return Column("against", names, is_text=True)
        case "params":
            return Column("params", [_size(row, "parameters") for row in rows])
        case "mult_adds":
            return Column("mult-adds", [_size(row, "multiply_adds") for row in rows])
        case "time":
            return Column("ms/clip", [_time(row.cost(table.costs)) for row in rows])
        case "memory":
            costs = [row.cost(table.costs) for row in rows]
            return Column(
                "peak MB", [_three_digits(c.peak_bytes / 1e6) if c else "" for c in costs]
            )
        case _:
            return _scores(table, name)


def _grid(table: ResultTable) -> list[Column]:
    """One option's values down the side, and another's along the top."""
    places = _grid_places(table)
    sides = list(dict.fromkeys(side for side, _ in places))
    tops = list(dict.fromkeys(top for _, top in places))
    shown = chosen_columns(table).values()
    best = next((column.bold for column in shown if column.bold), ())

    def cell(number: int | None) -> str:
        if number is None:
            return ""
        text = ", ".join(column.cells[number] for column in shown if column.cells[number])
        state = status(table.rows[number], table)
        return f"{text} ({state})" if text and state else text or state

    grid = [Column(" \\ ".join(table.layout.grid), sides, is_text=True)]
    for top in tops:
        numbers = [places.get((side, top)) for side in sides]
        bold = [line for line, number in enumerate(numbers) if number in best]
        grid.append(Column(top, [cell(number) for number in numbers], bold=bold))
    return grid


def _grid_places(table: ResultTable) -> dict[tuple[str, str], int]:
    """The number of the row that has each pair of values."""
    down, across = table.layout.grid
    choices = ", ".join(table.differing()) or "there are none"
    for key in (down, across):
        if not any(key in row.variant.options for row in table.rows):
            raise InputError(
                f"--grid: no row has the option {key}. Choose two in which the rows differ: "
                f"{choices}."
            )
    places: dict[tuple[str, str], int] = {}
    for number, row in enumerate(table.rows):
        asked = row.variant.options
        place = as_option(asked.get(down, "none")), as_option(asked.get(across, "none"))
        if place in places:
            raise InputError(
                f"--grid: “{table.rows[places[place]].name}” and “{row.name}” would share a cell. "
                f"Give the folders of fewer runs, or choose from: {choices}."
            )
        places[place] = number
    return places


def _blocks(row: ResultRow) -> int:
    return max(len(run.record.model.places) for run in row.runs)


def _scores(table: ResultTable, metric: str) -> Column:
    summaries = [row.summary(metric) for row in table.rows]
    column = Column((METRICS | EVENT_METRICS)[metric], [_score(summary) for summary in summaries])
    if table.layout.bold:  # scores that are printed alike are all the best
        means = {number: round(each.mean, 1) for number, each in enumerate(summaries) if each}
        best = (min if metric == "time_error" else max)(means.values(), default=None)
        column.bold = [number for number, mean in means.items() if mean == best]
    return column


def _score(summary: Summary | None) -> str:
    if summary is None:
        return ""
    if summary.deviation is None:
        return f"{summary.mean:.1f}"
    return f"{summary.mean:.1f} ± {summary.deviation:.1f}"


def _difference(row: ResultRow, metric: str) -> str:
    difference = row.difference(metric)
    if difference is None or row.baseline is None:
        return ""
    ends = _brackets(row.difference_interval(metric), sign="+")
    text = f"{difference.mean:+z.1f} {ends}".strip()
    # It is then not the difference of the two means that the table shows.
    if row.scores(metric).keys() != row.baseline.scores(metric).keys():
        text += f" ({_counted(difference.seeds, 'pair')})"
    return text


def _brackets(interval: Bounds | None, sign: str = "") -> str:
    return f"[{interval[0]:{sign}.1f}, {interval[1]:{sign}.1f}]" if interval else ""


def _size(row: ResultRow, key: str) -> str:
    count = row.size(key) or 0
    if count >= 1e9:
        return f"{_three_digits(count / 1e9)}G"
    if count >= 1e6:
        return f"{_three_digits(count / 1e6)}M"
    return f"{_three_digits(count / 1e3)}k" if count else ""


def _time(cost: RowCost | None) -> str:
    if cost is None:
        return ""
    decimals = max(2 - math.floor(math.log10(cost.milliseconds)), 0)  # for three digits
    return f"{cost.milliseconds:.{decimals}f} ± {cost.deviation:.{decimals}f}"


def _three_digits(number: float) -> str:
    if number >= 99.95:
        return f"{number:.0f}"
    return f"{number:.1f}" if number >= 9.995 else f"{number:.2f}"


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
