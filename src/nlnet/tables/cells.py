"""A table's cells: rounded for reading, or as plain numbers for a spreadsheet."""

from collections import Counter
from typing import NamedTuple

from nlnet.tables.grouping import METRICS, Row, Summary, Table
from nlnet.tables.published import published


class Column(NamedTuple):
    header: str
    cells: list[str]
    is_text: bool = False  # and so aligned left


def columns(table: Table) -> list[Column]:
    """Those that have something to show."""
    rows, metric = table.rows, table.metrics[0]
    differences = [row.difference(metric) for row in rows]
    has_interval = any(difference and difference.interval for difference in differences)
    against = [row.baseline.name if row.baseline else "" for row in rows]
    one_hardware = len({hardware for row in rows for hardware in row.speeds()}) == 1
    every = [
        Column("model", [row.name for row in rows], is_text=True),
        Column("blocks", _block_counts(rows)),
        Column("seeds", [str(len(row.finished)) for row in rows]),
        *(Column(METRICS[m], [_score(row.summary(m)) for row in rows]) for m in table.metrics),
        Column("Δ [95% CI]" if has_interval else "Δ", [_difference(row, metric) for row in rows]),
        Column("against", against if len(table.baselines) > 1 else [], is_text=True),
        Column("params", [_size(row.results[0].parameters) if row.results else "" for row in rows]),
        Column("mult-adds", [_size(r.results[0].multiply_adds) if r.results else "" for r in rows]),
        Column("clips/s", [_speed(row, one_hardware) for row in rows]),
        Column("published", [" / ".join(map(str, published(row) or ())) for row in rows]),
        Column("status", [status(row, table) for row in rows], is_text=True),
    ]
    return [column for column in every if any(column.cells)]


def record(row: Row, table: Table) -> dict[str, object]:
    """Unrounded, with the same keys for every row of every table. None is an empty cell."""
    values: dict[str, object] = {"model": row.name, "seeds": len(row.finished)}
    for metric in METRICS:
        summary = row.summary(metric) if metric in table.metrics else None
        values[metric] = summary.mean if summary else None
        values[f"{metric}_sd"] = summary.deviation if summary else None

    difference = row.difference(table.metrics[0])
    low, high = (difference and difference.interval) or (None, None)
    values |= {
        "baseline": row.baseline.name if row.baseline else None,
        "pairs": difference.seeds if difference else None,
        "difference": difference.mean if difference else None,
        "difference_low": low,
        "difference_high": high,
    }
    for key in ("parameters", "multiply_adds"):
        values[key] = getattr(row.results[0], key) if row.results else None
    speeds = row.speeds()
    values["clips_per_second"] = next(iter(speeds.values())) if len(speeds) == 1 else None
    values["hardware"] = "; ".join(speeds)
    figures = dict(zip(table.metrics, published(row) or (), strict=False))
    values |= {f"published_{metric}": figures.get(metric) for metric in METRICS}
    values |= {key: table.setting.measured.get(key) for key in ("videos_scored", "videos_expected")}
    return values | {"status": status(row, table)}


def status(row: Row, table: Table) -> str:
    words = [f"{count} {name}" for name, count in Counter(r.status for r in row.pending).items()]
    if row.results and table.is_partial:
        words.insert(0, "partial")
    if row.results and not row.scores(table.metrics[0]):
        words.insert(0, "no labels")
    return ", ".join(words)


def _block_counts(rows: list[Row]) -> list[str]:
    """Where they vary, and the names do not give them, as a sweep's "sparse" does not."""
    counts = [len(row.variant.asked.get("model.nl_at", ())) for row in rows]
    needed = len(set(counts) - {0}) > 1 and not any(" block" in row.name for row in rows)
    return [str(count) if needed else "" for count in counts]


def _score(summary: Summary | None) -> str:
    spread = f" ± {summary.deviation:.1f}" if summary and summary.seeds > 1 else ""
    return f"{summary.mean:.1f}{spread}" if summary else ""


def _difference(row: Row, metric: str) -> str:
    difference = row.difference(metric)
    if difference is None or row.baseline is None:
        return ""
    text = f"{difference.mean:+.1f}"
    if difference.interval:
        text += " [{:+.1f}, {:+.1f}]".format(*difference.interval)
    # It is then not the difference of the two means that the table shows.
    if row.scores(metric).keys() != row.baseline.scores(metric).keys():
        text += f" ({difference.seeds} pair{'s' if difference.seeds > 1 else ''})"
    return text


def _size(count: int) -> str:
    unit, letter = (1e9, "G") if count >= 1e9 else (1e6, "M") if count >= 1e6 else (1e3, "k")
    return _three_digits(count / unit) + letter


def _speed(row: Row, one_hardware: bool) -> str:
    return "; ".join(
        _three_digits(speed) + ("" if one_hardware else f" on {hardware}")
        for hardware, speed in row.speeds().items()
    )


def _three_digits(number: float) -> str:
    return f"{number:.{0 if number >= 99.95 else 1 if number >= 9.995 else 2}f}"
