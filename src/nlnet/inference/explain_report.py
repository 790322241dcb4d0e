"""An `Explanation` as printed text, as CSV and as a picture."""

import io
import textwrap
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nlnet.console import format_table
from nlnet.files import as_csv
from nlnet.fonts import families_for
from nlnet.inference.explain import Explanation
from nlnet.inference.interventions import Intervention

METRICS = {"top1": "top-1", "map": "mAP"}
STATISTICS = {
    "share": "share of output",
    "entropy": "entropy",
    "query_difference": "queries differ",
    "other_frames": "on other frames",
    "other_frames_if_uniform": "if uniform",
}
SCALES = {  # the statistics that are drawn, and how to read each
    "share": "‖z − x‖ / ‖z‖",
    "entropy": "1: uniform",
    "query_difference": "0: all alike, 1: no overlap",
    "other_frames": "tick: if uniform",
}
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def as_text(found: Explanation) -> str:
    header = ["", METRICS[found.metric], "change", "95% interval", "answers changed", "loss"]
    table: list[list[object]] = [[*header]]
    for row in found.rows:
        compared: list[object] = ["", "", ""]
        if row.change is not None:
            ends = "{:+.1f} to {:+.1f}".format(*row.interval) if row.interval else "-"
            compared = [f"{row.change:+.1f}", ends, row.answers_changed]
        if not row.note:
            table.append([_name(row), f"{row.score:.1f}", *compared, f"{row.loss:.3f}"])
    notes = [f"Skipped {_name(row)} ({row.note})." for row in found.rows if row.note]
    parts = [_heading(found), format_table(table)]

    blocks = [
        [place, *(f"{statistics[key]:.2f}" if key in statistics else "-" for key in STATISTICS)]
        for place, statistics in found.statistics.items()
    ]
    if blocks:
        parts.append(format_table([["block", *STATISTICS.values()], *blocks]))
    else:
        notes.append("This network has no block, so only the order of its frames was changed.")
    notes += [
        f"Skipped the statistics of {place}'s weights ({why})."
        for place, why in found.notes.items()
    ]
    if len(set(found.scores.groups or ())) < 2:
        notes.append("The videos form one group, which gives no interval.")
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


def as_table(found: Explanation) -> str:
    """A line for each intervention, and then one with each block's statistics."""
    lines: list[dict[str, Any]] = []
    for row in found.rows:
        low, high = row.interval or (None, None)
        lines.append(
            {
                "block": row.block,
                "intervention": row.intervention,
                "videos": len(found.scores.videos),
                found.metric: row.score,
                "change": row.change,
                "low": low,
                "high": high,
                "answers_changed": row.answers_changed,
                "loss": row.loss,
                "note": row.note,
            }
        )
    for place, statistics in found.statistics.items():
        lines.append(statistics | {"block": place, "note": found.notes.get(place)})
    header = ["block", "intervention", "videos", found.metric, "change", "low", "high"]
    header += ["answers_changed", "loss", *STATISTICS, "note"]
    cells = [[line.get(key) for key in header] for line in lines]
    rounded = [[round(c, 4) if isinstance(c, float) else c for c in line] for line in cells]
    return as_csv([header, *rounded])


def as_picture(found: Explanation, kind: str) -> bytes:
    """`kind`: "png" or "pdf"."""
    blocks = len(found.statistics)
    heights = [1.4 + 0.24 * len(found.rows)]
    if blocks:
        heights.append(0.95 + 0.24 * blocks)
    with matplotlib.rc_context(_STYLE | {"font.family": families_for("".join(found.statistics))}):
        figure = Figure(figsize=(8, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(heights), height_ratios=heights, hspace=0.08, squeeze=False)
        parts[0, 0].suptitle(textwrap.fill(_heading(found), 110), fontsize=9)
        _draw_changes(parts[0, 0].subplots(), found)
        if blocks:
            for axes, key in zip(parts[1, 0].subplots(1, 4, sharey=True), SCALES, strict=True):
                _draw_statistic(axes, found, key)
        picture = io.BytesIO()
        figure.savefig(picture, format=kind, dpi=150)
    return picture.getvalue()


def _draw_changes(axes: Axes, found: Explanation) -> None:
    trained, *rows = found.rows
    beside = axes.get_yaxis_transform()
    for y, row in enumerate(rows):
        if y and row.block != rows[y - 1].block:
            axes.axhline(y - 0.5, color="0.88", linewidth=0.8)
        if row.change is None:
            axes.text(0.01, y, f"skipped: {row.note[:60]}", transform=beside, va="center", c="0.4")
            continue
        is_clear = row.interval is not None and row.interval[0] * row.interval[1] > 0
        axes.plot(row.interval or [], [y, y] if row.interval else [], color="C0")
        axes.plot(row.change, y, "o", color="C0", markerfacecolor="C0" if is_clear else "white")
        axes.text(1.01, y, f"{row.score:.1f}%", transform=beside, va="center")
    axes.axvline(0, color="black", linewidth=0.8, zorder=1)
    key = "A dot is filled where its 95% interval leaves out 0."
    chance = found.scores.chance()
    if chance is not None and trained.score is not None:
        shown = axes.get_xlim()
        if shown[0] < chance - trained.score < shown[1]:
            axes.axvline(chance - trained.score, color="grey", linestyle=":", zorder=1)
            key += " The dotted line is chance."
    axes.set_yticks(range(len(rows)), [_name(row) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(f"change in {METRICS[found.metric]} from {trained.score:.1f}% (points)\n{key}")


def _draw_statistic(axes: Axes, found: Explanation, key: str) -> None:
    for y, statistics in enumerate(found.statistics.values()):
        if key in statistics:
            axes.barh(y, statistics[key], 0.6, color="#a6c8e4")
        uniform = statistics.get(f"{key}_if_uniform")
        if uniform is not None:
            axes.plot(uniform, y, "|", color="black", markersize=11, clip_on=False)
        axes.text(0.03, y, f"{statistics[key]:.2f}" if key in statistics else "none", va="center")
    axes.set_yticks(range(len(found.statistics)), list(found.statistics))
    axes.set(xlim=(0, max(1, axes.dataLim.x1)), ylim=(len(found.statistics) - 0.5, -0.5))
    axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    axes.set_title(STATISTICS[key], fontsize=9)
    axes.set_xlabel(SCALES[key], fontsize=8)


def _heading(found: Explanation) -> str:
    scores, chance = found.scores, found.scores.chance()
    groups = len(set(scores.groups or ()))
    words = f"{len(scores.videos):,} of {found.listed:,} {found.split} videos"
    if groups < len(scores.videos):
        words += f", in {groups:,} groups" if groups > 1 else f", in {groups} group"
    return f"{words}. Chance is {chance:.1f}%." if chance else f"{words}."


def _name(row: Intervention) -> str:
    return f"{row.block}: {row.intervention}" if row.block else row.intervention
