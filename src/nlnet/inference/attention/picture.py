"""The paper's Figure 3 and heat maps, as a still picture or as the frames of an animation."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import ConnectionPatch, Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from nlnet.inference.attention.weights import Attention, Position

POSITIVE, NEGATIVE, QUERY = "#ffc21a", "#22d3ff", "#ffffff"
COLUMNS = 8  # more time steps than this wrap into further rows
# In inches. A panel has this area whatever its shape, so that text and arrows keep their weight.
PANEL_SIDE, GAP, TITLE, MARGIN, BAR = 2.0, 0.05, 0.2, 0.06, 0.8
_UNSIGNED = [(0.75, 0.1, 0.1, 0), (0.95, 0.35, 0.05, 0.5), (1, 0.85, 0.2, 0.75)]
_SIGNED = [(0.3, 0.9, 1, 0.75), (0.1, 0.45, 1, 0.5), (0.45, 0.2, 0.5, 0), *_UNSIGNED[1:]]


def draw_still(attention: Attention, frames: Sequence[np.ndarray], arrows: int) -> Figure:
    """Arrows above and heat maps below, on a uint8 [H, W, 3] frame for each time step."""
    rows = math.ceil(len(frames) / COLUMNS)
    columns, wraps = math.ceil(len(frames) / rows), rows > 1
    sheet = _Sheet(
        attention, frames[0].shape, 2 * rows, columns, titled_rows=2 * rows if wraps else rows
    )
    above, below = [], []
    for step, frame in enumerate(frames):
        row, column = divmod(step, columns)
        title = f"frame {attention.frames[step]}"
        above.append(sheet.panel(row, column, frame, title))
        below.append(sheet.panel(rows + row, column, frame, title if wraps else "", heat_of=step))
    for position, weight in attention.strongest(arrows):
        sheet.arrow(above[position.step], position, weight, above[attention.query.step])
    sheet.mark_query(above[attention.query.step])
    sheet.mark_query(below[attention.query.step])
    sheet.colour_bar(range(rows, 2 * rows))
    return sheet.figure


def draw_animation(
    attention: Attention,
    query_frame: np.ndarray,
    frames: Iterable[tuple[int, np.ndarray]],
    arrows: int,
) -> Iterator[np.ndarray]:
    """The query's frame, beside each numbered frame with the weights of the nearest time step."""
    strongest = attention.strongest(arrows)
    for number, frame in frames:
        step = int(np.lexsort((abs(attention.times - number), attention.frames != number))[0])
        sheet = _Sheet(attention, frame.shape, 1, 2, titled_rows=1)
        still = sheet.panel(0, 0, query_frame, f"query, frame {attention.query.frame}")
        playing = sheet.panel(0, 1, frame, f"frame {number}", heat_of=step)
        for position, weight in strongest:
            if position.step == step:
                sheet.arrow(playing, position, weight, still)
        sheet.mark_query(still)
        sheet.colour_bar(range(1))
        canvas = FigureCanvasAgg(sheet.figure)
        canvas.draw()
        yield np.array(canvas.buffer_rgba())[..., :3]


class _Sheet:
    """A grid of frames. Each panel's data coordinates are the video's pixels."""

    def __init__(
        self,
        attention: Attention,
        shape: tuple[int, ...],
        rows: int,
        columns: int,
        *,
        titled_rows: int,
    ) -> None:
        self.attention = attention
        side = math.sqrt(shape[0] * shape[1])
        self.height, self.width = PANEL_SIDE * shape[0] / side, PANEL_SIDE * shape[1] / side
        spaces = [TITLE if row < titled_rows else GAP for row in range(rows)]
        ends = np.cumsum(np.add(spaces, self.height))
        self.bottoms = ends[-1] + MARGIN - ends
        self.right = MARGIN + columns * (self.width + GAP)
        # The video's own resolution, within what keeps text sharp and the picture manageable.
        dpi = min(max(side / PANEL_SIDE, 150), 2400 / (PANEL_SIDE * max(columns, 6)))
        self.figure = Figure((self.right + BAR, ends[-1] + MARGIN), dpi, facecolor="white")

        self.peak = float(abs(attention.weights).max()) or 1.0
        least = float(attention.weights.min())
        signed = least < 0
        # Colours start at the least weight, so that nearly even weights still show a pattern.
        floor = least if least < 0.99 * self.peak else 0
        self.norm = Normalize(-self.peak if signed else floor, self.peak)
        self.colours = LinearSegmentedColormap.from_list("", _SIGNED if signed else _UNSIGNED, 255)

    def panel(
        self, row: int, column: int, frame: np.ndarray, title: str = "", heat_of: int | None = None
    ) -> Axes:
        """A frame, or a dark grey one under the weights of the time step `heat_of`."""
        left = MARGIN + column * (self.width + GAP)
        axes = self._axes(left, self.bottoms[row], self.width, self.height)
        height, width, _ = frame.shape
        if heat_of is None:
            axes.imshow(frame, aspect="auto")
        else:
            axes.imshow(frame.mean(-1), cmap="gray", vmin=0, vmax=255 / 0.65, aspect="auto")
            self._heat_map(axes, heat_of)
        self._fade_unseen(axes, height, width)
        axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
        axes.set_title(title, fontsize=8, pad=3)
        axes.set_axis_off()
        return axes

    def arrow(self, source: Axes, position: Position, weight: float, target: Axes) -> None:
        """A dot on a position, and an arrow from it to the query. Both grow with the weight."""
        query, share = self.attention.query, abs(weight) / self.peak
        colour, alpha = POSITIVE if weight > 0 else NEGATIVE, 0.45 + 0.55 * share
        start = (position.x, position.y)
        dot = {"ms": 2.5 + 2.5 * share, "mfc": colour, "mec": "black", "mew": 0.4}
        self._mark(source, position, 3 + share, dot)
        if source is target and start == (query.x, query.y):
            return
        width = 0.4 + 1.1 * share
        arrow = ConnectionPatch(
            start,
            (query.x, query.y),
            source.transData,
            target.transData,
            arrowstyle="-|>",
            mutation_scale=4 + 3 * share,
            shrinkB=5,
            color=colour,
            alpha=alpha,
            linewidth=width,
            zorder=1 + share,
            path_effects=[
                withStroke(linewidth=width + 0.6, foreground="black", alpha=0.35 * alpha)
            ],
        )
        self.figure.add_artist(arrow)

    def mark_query(self, axes: Axes) -> None:
        outline = [withStroke(linewidth=2.6, foreground="black")]
        ring = {"ms": 8, "mfc": "none", "mec": QUERY, "mew": 1.4, "path_effects": outline}
        self._mark(axes, self.attention.query, 5, ring)

    def colour_bar(self, rows: range) -> None:
        bottom, top = self.bottoms[rows[-1]], self.bottoms[rows[0]] + self.height
        axes = self._axes(self.right, bottom + GAP, 0.08, top - bottom - 2 * GAP)
        axes.set_facecolor("0.25")  # as under the heat maps, whose weak colours are see-through
        mappable = ScalarMappable(self.norm, self.colours)
        bar = self.figure.colorbar(
            mappable, axes, ticks=MaxNLocator(5, steps=[1, 2, 5, 10]), format="%.3g"
        )
        bar.ax.tick_params(labelsize=7, length=2, width=0.5, pad=1.5)
        bar.ax.spines[:].set_visible(False)
        bar.set_label("weight", fontsize=8, labelpad=2)

    def _axes(self, left: float, bottom: float, width: float, height: float) -> Axes:
        across, down = self.figure.get_size_inches()
        return self.figure.add_axes((left / across, bottom / down, width / across, height / down))

    def _mark(self, axes: Axes, position: Position, zorder: float, style: dict[str, Any]) -> None:
        # On the figure, so that it lies over the arrows and is not cut off at a frame's edge.
        mark = Line2D([position.x], [position.y], marker="o", zorder=zorder, **style)
        mark.set_transform(axes.transData)
        self.figure.add_artist(mark)

    def _heat_map(self, axes: Axes, step: int) -> None:
        """A cell around each position's centre."""
        attention = self.attention
        (width, height), (left, top, right, bottom) = attention.cell, attention.crop
        xs = np.append(attention.xs - width / 2, attention.xs[-1] + width / 2).clip(left, right)
        ys = np.append(attention.ys - height / 2, attention.ys[-1] + height / 2).clip(top, bottom)
        weights = attention.weights[step]
        axes.pcolormesh(xs, ys, weights, cmap=self.colours, norm=self.norm, rasterized=True)

    def _fade_unseen(self, axes: Axes, height: int, width: int) -> None:
        left, top, right, bottom = self.attention.crop
        for x0, y0, x1, y1 in (
            (-0.5, -0.5, left, height - 0.5),
            (right, -0.5, width - 0.5, height - 0.5),
            (-0.5, -0.5, width - 0.5, top),
            (-0.5, bottom, width - 0.5, height - 0.5),
        ):
            axes.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, color="white", alpha=0.45, lw=0))
