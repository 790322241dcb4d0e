"""Pictures of some tables: the scores, their cost, and the curves of the paper's Figure 4.

Each function returns a png, pdf or svg (`kind`). Without a `title`, it suits a paper, whose caption
says what it shows.
"""

import io
import textwrap
from collections.abc import Sequence
from itertools import cycle, product
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter
from matplotlib.typing import ColorType

from nlnet.fonts import can_draw, families_for
from nlnet.runs.metrics import read_metrics
from nlnet.tables.captions import data_name, heading, interval_scope
from nlnet.tables.cells import status
from nlnet.tables.formats import one_line
from nlnet.tables.grouping import ResultTable
from nlnet.tables.rows import METRICS, ResultRow
from nlnet.tables.runs import Run

Curve = dict[int, float]  # by step
WIDTH = 7  # inches: a paper's two columns, so that the type keeps its size there

# Names are text, whatever `$` they hold. Publishers ask for TrueType fonts in a PDF.
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "lines.markersize": 3,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def figures(
    tables: Sequence[ResultTable], kind: str = "png", *, title: bool = True
) -> dict[str, bytes]:
    """All three, by the stems of a sweep's files."""
    plots = {"table": plot_scores, "cost": plot_cost, "curves": plot_curves}
    return {stem: plot(tables, kind, title=title) for stem, plot in plots.items()}


def plot_scores(tables: Sequence[ResultTable], kind: str, *, title: bool = True) -> bytes:
    """For each table, every seed's score and its difference."""
    with matplotlib.rc_context(_STYLE):
        figure, parts = _stacked([_scores_height(table) for table in tables])
        for table, part in zip(tables, parts, strict=True):
            if title:
                _entitle(part, heading(table))
            _draw_scores(part, table)
        return _save(figure, kind)


def plot_cost(tables: Sequence[ResultTable], kind: str, *, title: bool = True) -> bytes:
    """For each table, every row's score against its multiply-adds, and its time if measured."""
    with matplotlib.rc_context(_STYLE):
        figure, parts = _stacked([_legend_height(table) for table in tables])
        for table, part in zip(tables, parts, strict=True):
            if title:
                _entitle(part, heading(table))
            _draw_cost(part, table)
        return _save(figure, kind)


def plot_curves(tables: Sequence[ResultTable], kind: str, *, title: bool = True) -> bytes:
    """For each table, every row's training and validation error, averaged over its seeds."""
    with matplotlib.rc_context(_STYLE):
        figure, parts = _stacked([_legend_height(table) for table in tables])
        for table, part in zip(tables, parts, strict=True):
            if title:
                _entitle(part, _curves_heading(table, tables))
            if table.is_multi_label:  # training logs no error for several labels a video
                loss, axes = part.subplots(1, 2)
                _draw_curves(loss, table, ["train_loss"], "training loss")
                _draw_curves(axes, table, ["val_clip_map"], "val mAP, one clip (%)")
            else:
                axes = part.subplots()
                quantity = "top-1 error, one clip a video (%)\ndashed: training; solid: validation"
                _draw_curves(axes, table, ["train_clip_top1", "val_clip_top1"], quantity)
            _add_legend(part, axes)
        return _save(figure, kind)


def mean_curve(row: ResultRow, column: str) -> Curve:
    """A column of metrics.csv, averaged over the seeds and folds that logged it."""
    by_seed = []
    for seed in row.finished.values():
        by_seed.append(_mean([_read_curve(run, column) for run in seed.runs]))
    return _mean(by_seed)


def _mean(curves: list[Curve]) -> Curve:
    """Up to the end of the shortest. Folds differ in size, so they log at different steps."""
    curves = [curve for curve in curves if curve]
    if not curves:
        return {}
    steps = sorted(min(curves, key=max))  # of the curve whose last step comes first
    values = []
    for curve in curves:
        logged = sorted(curve)
        values.append(np.interp(steps, logged, [curve[step] for step in logged]))
    return dict(zip(steps, np.mean(values, 0).tolist(), strict=True))


def _read_curve(run: Run, column: str) -> Curve:
    path = run.folder / "metrics.csv"
    rows = read_metrics(path) if path.exists() else []
    return {int(row["step"]) + 1: row[column] for row in rows if column in row}


def _scores_height(table: ResultTable) -> float:
    """In inches."""
    return 1.2 + 0.15 * len(table.rows) * (2 + max(_label_lines(table)))


def _legend_height(table: ResultTable) -> float:
    return max(3.0, 1.2 + 0.21 * sum(_label_lines(table)))


def _add_legend(part: SubFigure, axes: Axes) -> None:
    """Beside these axes. Matplotlib begins the label of a line that has none with _."""
    lines = {str(line.get_label()): line for panel in part.axes for line in panel.lines}
    named = {label: line for label, line in lines.items() if not label.startswith("_")}
    if named:
        beside: Any = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
        axes.legend(named.values(), named.keys(), frameon=False, **beside)


def _draw_cost(part: SubFigure, table: ResultTable) -> None:
    panels = part.subplots(1, 2 if table.costs else 1, sharey=True, squeeze=False)[0]
    key = []
    for row, marker in zip(table.rows, cycle("osD^v<>P")):  # which a grey print tells apart
        if (score := row.summary(table.metric)) is None:
            continue
        style: Any = {"color": _colour(table, row), "linewidth": 1, "fillstyle": "none"}
        places: list[float] = [row.size("multiply_adds") or 0]
        if cost := row.cost(table.costs):
            places.append(cost.milliseconds)
            spread = [cost.milliseconds - cost.deviation, cost.milliseconds + cost.deviation]
            panels[1].plot(spread, [score.mean] * 2, **style)
        for axes, x in zip(panels, places, strict=True):
            axes.plot(x, score.mean, marker, markersize=7, label=f" {_label(row, table)}", **style)
            if score.deviation is not None:
                ends = [score.mean - score.deviation, score.mean + score.deviation]
                axes.plot([x, x], ends, **style)
                key.append("Vertical lines are standard deviations over seeds.")
    panels[0].set(xlabel="multiply-adds per clip", ylabel=f"video {METRICS[table.metric]} (%)")
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    if table.costs:
        panels[1].set_xlabel("inference time per clip (ms)")
        key.append(f"Horizontal lines are median deviations of the time on {table.costs.hardware}.")
    for axes in panels:
        low, high = axes.get_xlim()
        axes.set_xlim(0.95 * low, 1.05 * high)  # or a cost of 1% more would cross the whole panel
        axes.locator_params(axis="x", nbins=5)
    _add_legend(part, panels[-1])
    _add_key(part, key)


def _add_key(part: SubFigure, sentences: list[str]) -> None:
    part.supxlabel(_fill(" ".join(dict.fromkeys(sentences)), 110), fontsize=8)


def _draw_scores(part: SubFigure, table: ResultTable) -> None:
    has_differences = any(row.differences(table.metric) for row in table.rows)
    panels = part.subplots(1, 2 if has_differences else 1, sharey=True, squeeze=False)[0]
    key = _draw_points(panels[0], table, differences=False)
    chance = table.figure("chance") or 0
    is_near = 2 * chance > panels[0].get_xlim()[0]  # A distant line would squeeze the scores.
    if table.metric == "top1" and table.figure("uneven") and is_near:
        panels[0].axvline(chance, color="grey", linestyle=":")
        key.append("Always guessing the commonest class scores at the dotted line.")
    if has_differences:
        key += _draw_points(panels[1], table, differences=True)
        panels[1].axvline(0, color="black", linewidth=0.8, zorder=1)
    panels[0].set_yticks(range(len(table.rows)), [_label(row, table) for row in table.rows])
    panels[0].set_ylim(len(table.rows) - 0.3, -0.4)
    _add_key(part, key)


def _draw_points(axes: Axes, table: ResultTable, *, differences: bool) -> list[str]:
    """Each row's mean and interval, with its seeds below. Returns the key to what was drawn."""
    metric, key, counts = table.metric, [], []
    for place, row in enumerate(table.rows):
        if differences:
            seeds, ends = list(row.differences(metric).values()), row.difference_interval(metric)
        else:
            seeds, ends = list(row.scores(metric).values()), row.interval(metric)
        style: Any = {"color": _colour(table, row), "clip_on": False}
        if seeds:
            axes.plot(np.mean(seeds), place, "o", markersize=6, **style)
        if len(seeds) > 1:  # each has a height of its own, so that equal scores all show
            heights = place + np.linspace(0.22, min(0.1 + 0.12 * len(seeds), 0.65), len(seeds))
            axes.plot(seeds, heights, "o", markersize=3.5, fillstyle="none", **style)
            key.append("Dots are means, and rings are seeds.")
        if ends:
            axes.plot(ends, [place] * 2, linewidth=1.6, solid_capstyle="butt", **style)
            counts.append(len(seeds))
    if counts:
        key.append(f"Lines are 95% intervals over {interval_scope(table, counts)}.")
    if not differences:
        quantity = f"video {METRICS[metric]} (%)"
    elif len(table.baselines) == 1:
        quantity = f"difference from {table.baselines[0].name} (points)"
    else:
        quantity = "difference from each row's baseline (points)"
    axes.set_xlabel(_fill(quantity, 38))
    axes.grid(False, axis="y")
    is_single = max(len(row.scores(metric)) for row in table.rows) == 1
    return ["Each dot is one seed.", *key] if is_single else key


def _draw_curves(axes: Axes, table: ResultTable, columns: list[str], quantity: str) -> None:
    for row, column in product(table.rows, columns):
        curve = mean_curve(row, column)
        if not curve:
            continue
        values = np.array(list(curve.values()))
        axes.plot(
            list(curve),
            100 - values if column.endswith("top1") else values,
            marker="o" if len(curve) < 20 else "",
            linestyle="--" if column.startswith("train") else "-",
            color=_colour(table, row),
            # Some versions of matplotlib leave out a label that starts with an underscore.
            label=f" {_label(row, table)}",
        )
    axes.set(xlabel="step", ylabel=quantity, xlim=(0, None))
    axes.locator_params(axis="x", integer=True)
    if not axes.lines:
        axes.set_title("No finished run has this curve.", y=0.5)


def _stacked(heights: list[float]) -> tuple[Figure, list[SubFigure]]:
    figure = Figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)
    return figure, list(parts[:, 0])


def _entitle(part: SubFigure, words: str) -> None:
    part.suptitle(_fill(words, 95), fontsize=9)


def _curves_heading(table: ResultTable, tables: Sequence[ResultTable]) -> str:
    words = f"Training curves on {data_name(table)}"
    if any(len(row.results) > 1 for row in table.rows):
        words += ", as means over each row's runs"
    if len(tables) > 1:
        words += f" (table {tables.index(table) + 1})"
    return f"{table.title}. {words}." if table.title else f"{words}."


def _label(row: ResultRow, table: ResultTable) -> str:
    remark = status(row, table)
    return _fill(f"{row.name} ({remark})" if remark else row.name, 40)


def _label_lines(table: ResultTable) -> list[int]:
    return [_label(row, table).count("\n") + 1 for row in table.rows]


def _fill(text: str, width: int) -> str:
    drawable = "".join(c if can_draw(c) else f"<U+{ord(c):04X}>" for c in one_line(text))
    return textwrap.fill(drawable, width)


def _colour(table: ResultTable, row: ResultRow) -> ColorType:
    place, count = table.rows.index(row), len(table.rows)
    if count > 20:
        return matplotlib.colormaps["turbo"](place / count)
    return matplotlib.colormaps["tab10" if count <= 10 else "tab20"](place)


def _save(figure: Figure, kind: str) -> bytes:
    for text in figure.findobj(Text):
        text.set_fontfamily(families_for(text.get_text().replace("\n", "")))
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=150)
    return picture.getvalue()
