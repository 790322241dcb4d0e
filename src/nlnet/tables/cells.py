"""A table's cells: rounded for reading, or as plain numbers for a spreadsheet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nlnet.errors import InputError
from nlnet.tables.grouping import ResultTable
from nlnet.tables.row_names import as_option
from nlnet.tables.rows import METRICS, Bounds, ResultRow, Summary


@dataclass
class Column:
    header: str
    cells: list[str]
    is_text: bool = False  # and so aligned left
    bold: Sequence[int] = ()  # the numbers of these cells


def columns(table: ResultTable) -> list[Column]:
    """As they are printed."""
    names = Column("model", [row.name for row in table.rows], is_text=True)
    states = Column("status", [status(row, table) for row in table.rows], is_text=True)
    if table.layout.grid:
        return _grid(table, states.cells)
    return [names, *chosen_columns(table).values(), *([states] if any(states.cells) else [])]


def chosen_columns(table: ResultTable) -> dict[str, Column]:
    """By their names in `--columns`: those asked for that have something to show."""
    rows, metric, layout = table.rows, table.metric, table.layout
    has_interval = any(row.difference_interval(metric) for row in rows)
    one_hardware = len({hardware for row in rows for hardware in row.speeds()}) == 1
    every = {
        "blocks": Column("blocks", [str(_blocks(row)) for row in rows]),
        "seeds": Column("seeds", [str(len(row.finished)) for row in rows]),
        **{name: _scores(table, name) for name in METRICS},
        "interval": Column("95% CI", [_brackets(row.interval(metric), "") for row in rows]),
        "difference": Column(
            "Δ [95% CI]" if has_interval else "Δ", [_difference(row, metric) for row in rows]
        ),
        "against": Column("against", [r.baseline.name if r.baseline else "" for r in rows], True),
        "params": Column("params", [_size(row, "parameters") for row in rows]),
        "mult_adds": Column("mult-adds", [_size(row, "multiply_adds") for row in rows]),
        "speed": Column("clips/s", [_speed(row, one_hardware) for row in rows]),
    }
    names = list(layout.columns or ([metric] if layout.grid else _usual_columns(table)))
    if "difference" in names and len(table.baselines) > 1:  # or Δ would not say from what
        names.insert(names.index("difference") + 1, "against")
    return {name: every[name] for name in names if any(every[name].cells)}


def record(row: ResultRow, table: ResultTable) -> dict[str, object]:
    """A line of the CSV: unrounded, with the same keys for any table. None is an empty cell."""
    values: dict[str, object] = {"model": row.name, "seeds": len(row.finished)}
    for metric in METRICS:
        is_empty = metric == "top5" and metric not in table.metrics  # it is 100 with few classes
        summary = None if is_empty else row.summary(metric)
        values[metric] = summary.mean if summary else None
        values[f"{metric}_sd"] = summary.deviation if summary else None

    difference = row.difference(table.metric)
    values |= {
        "baseline": row.baseline.name if row.baseline else None,
        "pairs": difference.seeds if difference else None,
        "difference": difference.mean if difference else None,
        **_ends("difference", row.difference_interval(table.metric)),
    }
    for key in ("parameters", "multiply_adds"):
        values[key] = getattr(row.results[0], key) if row.results else None
    speeds = row.speeds()
    values["clips_per_second"] = next(iter(speeds.values())) if len(speeds) == 1 else None
    values["hardware"] = "; ".join(speeds)
    values |= {key: sum(table.counts(key)) or None for key in ("videos_scored", "videos_expected")}
    return values | {
        "status": status(row, table),
        "metric": table.metric,
        **_ends("score", row.interval(table.metric)),
        "chance": table.figure("chance"),
    }


def status(row: ResultRow, table: ResultTable) -> str:
    flags = {
        "no labels": not row.has_labels,
        "training videos": table.setting.values.get("split") == "train",
        "partial": table.is_partial,
        "folds overlap": any(seed.overlaps for seed in row.seeds.values()),
    }
    words = [word for word, applies in flags.items() if applies and row.results]
    part = table.parts[0] if len(table.parts) > 1 else None
    for state, count in Counter(run.status if run else "missing" for run in row.pending).items():
        noun = f" {part.kind}{'s' * (count > 1)}" if part else ""
        words.append(f"{count}{noun} {state}")
    return ", ".join(words)


def _usual_columns(table: ResultTable) -> list[str]:
    rows, names = table.rows, ["seeds"]
    if len({_blocks(row) for row in rows} - {0}) > 1:
        names.insert(0, "blocks")
    one_seed = any(len(row.scores(table.metric)) == 1 for row in rows)  # which has no ±
    for metric in table.metrics:
        names += [metric, "interval"] if metric == table.metric and one_seed else [metric]
    return [*names, "difference", "params", "mult_adds", "speed"]


def _grid(table: ResultTable, states: list[str]) -> list[Column]:
    """One option's values down the side, and another's along the top."""
    down, across = table.layout.grid
    shown, places = chosen_columns(table).values(), dict[tuple[str, str], int]()
    for key in (down, across):
        if not any(key in row.variant.asked for row in table.rows):
            raise InputError(
                f"--grid: no row has the option {key}. Choose two in which the rows differ: "
                f"{', '.join(table.differing()) or 'there are none'}."
            )
    for number, row in enumerate(table.rows):
        place = _level(row, down), _level(row, across)
        if places.setdefault(place, number) != number:
            raise InputError(
                f"--grid: “{table.rows[places[place]].name}” and “{row.name}” would share a cell. "
                f"Give the folders of fewer runs, or choose from: {', '.join(table.differing())}."
            )

    def cell(number: int) -> str:
        text = ", ".join(column.cells[number] for column in shown if column.cells[number])
        return f"{text} ({states[number]})" if text and states[number] else text or states[number]

    sides, tops = (list(dict.fromkeys(levels)) for levels in zip(*places, strict=True))
    best = next((column.bold for column in shown if column.bold), ())
    grid = [Column(f"{down} \\ {across}", sides, is_text=True)]
    for top in tops:
        numbers = [places.get((side, top)) for side in sides]
        bold = [line for line, number in enumerate(numbers) if number in best]
        grid.append(Column(top, ["" if n is None else cell(n) for n in numbers], bold=bold))
    return grid


def _level(row: ResultRow, key: str) -> str:
    values = row.variant.asked
    return as_option(values[key]) if key in values else "none"


def _blocks(row: ResultRow) -> int:
    return len(row.variant.asked.get("model.nl_at", ()))


def _scores(table: ResultTable, metric: str) -> Column:
    summaries = [row.summary(metric) for row in table.rows]
    # Scores that are printed alike are all the best.
    means = {number: round(each.mean, 1) for number, each in enumerate(summaries) if each}
    best = [n for n, mean in means.items() if table.layout.bold and mean == max(means.values())]
    return Column(METRICS[metric], list(map(_score, summaries)), bold=best)


def _score(summary: Summary | None) -> str:
    spread = f" ± {summary.deviation:.1f}" if summary and summary.seeds > 1 else ""
    return f"{summary.mean:.1f}{spread}" if summary else ""


def _difference(row: ResultRow, metric: str) -> str:
    difference = row.difference(metric)
    if difference is None or row.baseline is None:
        return ""
    ends = _brackets(row.difference_interval(metric), "+")
    text = f"{difference.mean:+z.1f} {ends}".strip()
    # It is then not the difference of the two means that the table shows.
    if row.scores(metric).keys() != row.baseline.scores(metric).keys():
        text += f" ({difference.seeds} pair{'s' if difference.seeds > 1 else ''})"
    return text


def _brackets(interval: Bounds | None, sign: str) -> str:
    return f"[{interval[0]:{sign}.1f}, {interval[1]:{sign}.1f}]" if interval else ""


def _ends(name: str, interval: Bounds | None) -> dict[str, float | None]:
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}


def _size(row: ResultRow, key: str) -> str:
    count = getattr(row.results[0], key) if row.results else 0
    unit, letter = (1e9, "G") if count >= 1e9 else (1e6, "M") if count >= 1e6 else (1e3, "k")
    return _three_digits(count / unit) + letter if count else ""


def _speed(row: ResultRow, one_hardware: bool) -> str:
    return "; ".join(
        _three_digits(speed) + ("" if one_hardware else f" on {hardware}")
        for hardware, speed in row.speeds().items()
    )


def _three_digits(number: float) -> str:
    return f"{number:.{0 if number >= 99.95 else 1 if number >= 9.995 else 2}f}"
