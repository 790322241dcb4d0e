"""Two pictures of some tables: the final scores, and the curves of the paper's Figure 4."""

import io
import textwrap
from collections.abc import Sequence
from itertools import product
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.typing import ColorType

from nlnet.runs.metrics import read_metrics
from nlnet.tables.captions import data_and_protocol, data_name, title
from nlnet.tables.cells import status
from nlnet.tables.formats import one_line
from nlnet.tables.grouping import METRICS, Row, Table
from nlnet.tables.published import published
from nlnet.tables.runs import Run

Curve = dict[int, float]  # by step

# Names are text, whatever `$` they hold. Publishers ask for TrueType fonts in a PDF.
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def plot_scores(tables: Sequence[Table], kind: str) -> bytes:
    """For each table, every seed's score and its difference from the baseline. `kind`: "png"."""
    with matplotlib.rc_context(_STYLE):
        lines = [sum(_label(row, t).count("\n") + 2 for row in t.rows) for t in tables]
        figure, parts = _stacked([1.3 + 0.17 * count for count in lines])
        for table, part in zip(tables, parts, strict=True):
            _entitle(part, table, data_and_protocol(table))
            metric = table.metrics[0]
            compared = any(row.differences(metric) for row in table.rows)
            panels = part.subplots(1, 1 + compared, sharey=True, squeeze=False)[0]
            _draw_scores(panels[0], table)
            if compared:
                _draw_differences(panels[1], table)
        return _save(figure, kind)


def plot_curves(tables: Sequence[Table], kind: str) -> bytes:
    """For each table, every row's training and validation error, averaged over its seeds."""
    with matplotlib.rc_context(_STYLE):
        counts = [sum(_label(row, t).count("\n") + 1 for row in t.rows) for t in tables]
        figure, parts = _stacked([max(4.0, 1.5 + 0.21 * count) for count in counts])
        for table, part in zip(tables, parts, strict=True):
            # The curves are not of the scored videos, but those may be what parts two tables.
            data = data_and_protocol(table) if len(tables) > 1 else data_name(table)
            _entitle(part, table, f"{data}: training curves, as means over seeds")
            if table.metrics == ["map"]:  # training logs no error for several labels a video
                loss, axes = part.subplots(1, 2)
                _draw_curves(loss, table, ["train_loss"], "training loss")
                _draw_curves(axes, table, ["val_clip_map"], "val mAP, one clip (%)")
            else:
                axes = part.subplots()
                quantity = "top-1 error, one clip a video (%)\ndashed: training; solid: validation"
                _draw_curves(axes, table, ["train_clip_top1", "val_clip_top1"], quantity)
            if lines := {line.get_label(): line for panel in part.axes for line in panel.lines}:
                axes.legend(lines.values(), lines, loc=2, bbox_to_anchor=(1.01, 1), frameon=False)
        return _save(figure, kind)


def mean_curve(row: Row, column: str) -> Curve:
    """A column of metrics.csv, averaged over the seeds that logged it, at the steps they share."""
    by_seed = [_mean([_read_curve(run, column) for run in runs]) for runs in row.finished.values()]
    return _mean(by_seed)


def _mean(curves: list[Curve]) -> Curve:
    curves = [curve for curve in curves if curve] or [{}]
    steps = [step for step in sorted(curves[0]) if all(step in curve for curve in curves)]
    return {step: fmean(curve[step] for curve in curves) for step in steps}


def _read_curve(run: Run, column: str) -> Curve:
    path = run.folder / "metrics.csv"
    rows = read_metrics(path) if path.exists() else []
    return {int(row["step"]) + 1: row[column] for row in rows if column in row}


def _draw_scores(axes: Axes, table: Table) -> None:
    metric = table.metrics[0]
    for place, row in enumerate(table.rows):
        if summary := row.summary(metric):
            scores = list(row.scores(metric).values())
            _draw_point(axes, place, scores, summary.mean, summary.deviation, _colour(table, row))
        if figures := published(row):
            axes.plot(figures[0], place, "x", color="black", zorder=3)
    cross = "; ×: published" if any(published(row) for row in table.rows) else ""
    axes.set_xlabel(f"video {METRICS[metric]} (%)\nseeds, and mean ± standard deviation{cross}")
    axes.set_yticks(range(len(table.rows)), [_label(row, table) for row in table.rows])
    axes.set_ylim(len(table.rows) - 0.4, -0.6)


def _draw_differences(axes: Axes, table: Table) -> None:
    metric = table.metrics[0]
    for place, row in enumerate(table.rows):
        if difference := row.difference(metric):
            half = difference.interval[1] - difference.mean if difference.interval else None
            colour = _colour(table, row)
            _draw_point(axes, place, row.differences(metric), difference.mean, half, colour)
    axes.axvline(0, color="black", linewidth=0.8)
    baselines = table.baselines
    against = _fill(baselines[0].name, 30) if len(baselines) == 1 else "each row's baseline"
    axes.set_xlabel(f"difference from {against} (points)\nseeds, and mean with 95% interval")


def _draw_point(
    axes: Axes, place: int, seeds: list[float], mean: float, half: float | None, colour: ColorType
) -> None:
    axes.plot(seeds, [place + 0.22] * len(seeds), "|", color=colour, alpha=0.7)
    axes.errorbar(mean, place, xerr=half, fmt="o", color=colour, capsize=3, markersize=5)


def _draw_curves(axes: Axes, table: Table, columns: list[str], quantity: str) -> None:
    for row, column in product(table.rows, columns):
        if curve := mean_curve(row, column):
            values = [100 - v if column.endswith("top1") else v for v in curve.values()]
            style = ("--" if column.startswith("train") else "-") + "." * (len(curve) < 20)
            # Some versions of matplotlib leave out a label that starts with an underscore.
            label = f" {_label(row, table)}"
            axes.plot(list(curve), values, style, color=_colour(table, row), label=label)
    axes.set(xlabel="step", ylabel=quantity, xlim=(0, None))
    axes.locator_params(axis="x", integer=True)
    if not axes.lines:
        axes.set_title("No finished run has this curve.", y=0.5)


def _stacked(heights: list[float]) -> tuple[Figure, list[SubFigure]]:
    figure = Figure(figsize=(8.5, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)
    return figure, list(parts[:, 0])


def _entitle(part: SubFigure, table: Table, words: str) -> None:
    part.suptitle("\n".join(_fill(line, 110) for line in (title(table), words) if line), fontsize=9)


def _label(row: Row, table: Table) -> str:
    remark = status(row, table)
    return _fill(f"{row.name} ({remark})" if remark else row.name, 40)


def _fill(text: str, width: int) -> str:
    return textwrap.fill(one_line(text), width)


def _colour(table: Table, row: Row) -> ColorType:
    palette = "tab10" if len(table.rows) <= 10 else "tab20" if len(table.rows) <= 20 else "turbo"
    place = table.rows.index(row)
    return matplotlib.colormaps[palette](place / len(table.rows) if palette == "turbo" else place)


def _save(figure: Figure, kind: str) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=150)
    return picture.getvalue()
