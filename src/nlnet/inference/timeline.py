"""A picture of one video's scores over time."""

import io
from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator
from torch import Tensor

from nlnet.console import short_clock
from nlnet.files import save_output
from nlnet.fonts import legible
from nlnet.runs.events import Event

ROWS = 15  # the most classes that are drawn
CHOSEN, OTHER = "#d9531e", "#a9b8c6"
_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)


class ScoresOverTime:
    """A row for each class, in which a window's bar is as high as its probability."""

    def __init__(self, class_names: list[str], multi_label: bool) -> None:
        self.class_names, self.multi_label = class_names, multi_label
        self.edges: list[float] = []  # the windows follow each other without a gap
        self._scores = array("f")

    def add(self, start: float, end: float, scores: Tensor) -> None:
        if not self.edges:
            self.edges.append(start)
        self.edges.append(end)
        self._scores.extend(scores.tolist())

    def save(self, path: Path, title: str, events: list[Event] | None = None) -> None:
        file = io.BytesIO()
        self.draw(title, events).savefig(file, format=path.suffix[1:].lower())
        save_output(path, file.getbuffer())

    def draw(self, title: str, events: list[Event] | None = None) -> Figure:
        """`events` are drawn as bands behind the bars."""
        scores = np.asarray(self._scores).reshape(-1, len(self.class_names)).T  # [classes, windows]
        chosen = scores > 0.5 if self.multi_label else scores == scores.max(0)
        rule = "over 50%" if self.multi_label else "the likeliest class"
        spans: dict[str, list[tuple[float, float]]] = defaultdict(list)  # starts and lengths
        if events is not None:
            chosen, rule = np.zeros_like(chosen), "the events"
            centres = np.convolve(self.edges, [0.5, 0.5], "valid")
            for start, end, label, _ in events:
                first, last = np.searchsorted(centres, [start, end])
                chosen[self.class_names.index(label), first:last] = True
                spans[label].append((start, end - start))
        # The classes that are predicted most often, and then those that come nearest to it.
        shown = np.sort(np.lexsort((-scores.max(1), -chosen.sum(1)))[:ROWS])
        labels, font = legible({f"class {number}": self.class_names[number] for number in shown})

        figure = Figure((10, 1.1 + max(0.34 * len(shown), 1.4)), 150, layout="constrained")
        axes = figure.subplots()
        for row, number in enumerate(shown):
            for colour, part in ((OTHER, ~chosen[number]), (CHOSEN, chosen[number])):
                tops = row + 0.45 - 0.9 * scores[number] * part
                axes.stairs(tops, self.edges, baseline=row + 0.45, fill=True, color=colour, lw=0)
            axes.axhspan(row - 0.45, row + 0.45, color="0.96", lw=0, zorder=0)
            bands = spans[self.class_names[number]]
            axes.broken_barh(bands, (row - 0.45, 0.9), color=CHOSEN, alpha=0.25, lw=0, zorder=0.5)
        axes.set(xlim=(self.edges[0], self.edges[-1]), ylim=(len(shown) - 0.5, -0.5))
        axes.set_yticks(range(len(shown)), labels, **font)
        axes.tick_params(left=False, labelsize=9)
        axes.spines[["left", "top", "right"]].set_visible(False)

        length = self.edges[-1] - self.edges[0]
        step = next((s for s in _CLOCK_STEPS if length <= 12 * s), 3600 * (length // 36000))
        axes.xaxis.set_major_locator(MultipleLocator(step if length > 2 else 0.25))
        axes.xaxis.set_major_formatter(lambda seconds, _: short_clock(seconds))

        key = f"A full row is 100%. Orange: {rule}."
        if len(shown) < len(scores):
            key += f" The {len(shown)} most predicted of {len(scores)} classes."
        axes.set_xlabel(f"Minutes and seconds. {key}", size=9)
        (name,), font = legible({"video": Path(title).name})
        axes.set_title(name, loc="left", size=10, **font)
        return figure
