"""The paper's Figure 3 and heat maps, as a still picture or an animation."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import ConnectionPatch
from matplotlib.patheffects import withStroke

from nlnet.data.animation import write_gif, write_mp4
from nlnet.data.video import open_video, read_frames
from nlnet.files import save_output
from nlnet.fonts import legible
from nlnet.inference.attention.query import Attention, VideoPosition

POSITIVE, NEGATIVE, QUERY = "#ffc21a", "#22d3ff", "#ffffff"
COLUMNS = 8  # more time steps than this wrap into further rows
STRONG = 4  # times the uniform weight: the least that gets the full colour and the boldest arrow
SECONDS = 4  # about how long an animation plays
# In inches. A panel has this area whatever its shape, so that text and arrows keep their weight.
PANEL_SIDE, GAP, TITLE, HEADING, BAR = 2.0, 0.05, 0.2, 0.52, 0.6
_UNSIGNED = [(0.75, 0.1, 0.1, 0), (0.95, 0.35, 0.05, 0.5), (1, 0.85, 0.2, 0.75)]
_SIGNED = [(0.3, 0.9, 1, 0.75), (0.1, 0.45, 1, 0.5), (0.45, 0.2, 0.5, 0), *_UNSIGNED[1:]]


def save_picture(attention: Attention, video: str, path: Path, arrows: int) -> None:
    """A still picture or an animation, by the suffix of `path`."""
    # In memory first: matplotlib and PyAV would report a full disk as a fault of their own.
    file, suffix = io.BytesIO(), path.suffix.lower()
    if suffix in (".gif", ".mp4"):
        write = write_gif if suffix == ".gif" else write_mp4
        fps = max(len(set(attention.clip)) // SECONDS, 1)
        write(_animate(attention, video, arrows), file, fps)
    else:
        frames = list(read_frames(video, attention.frames, attention.levels).numpy())
        draw_still(attention, frames, arrows).savefig(file, format=suffix[1:], dpi="figure")
    save_output(path, file.getbuffer())


def draw_still(attention: Attention, frames: Sequence[np.ndarray], arrows: int) -> Figure:
    """Arrows above and heat maps below, on a uint8 [H, W, 3] frame for each time step."""
    rows = math.ceil(len(frames) / COLUMNS)
    columns = math.ceil(len(frames) / rows)
    sheet = _Sheet(attention, frames[0].shape, 2 * rows, columns)
    above, below = [], []
    for step, frame in enumerate(frames):
        row, column = divmod(step, columns)
        title = f"frame {attention.frames[step]}"
        above.append(sheet.panel(row, column, frame, title))
        below.append(sheet.panel(rows + row, column, frame, title, heat_of=step))
    for position, weight in attention.strongest(arrows):
        sheet.arrow(above[position.step], position, weight, above[attention.query.step])
    sheet.mark_query(above[attention.query.step])
    sheet.mark_query(below[attention.query.step])
    return sheet.figure


def _animate(attention: Attention, video: str, arrows: int) -> Iterator[np.ndarray]:
    """The query's frame, beside each frame of the clip with the nearest time step's weights."""
    query_frame = read_frames(video, [attention.query.frame], attention.levels)[0].numpy()
    numbers = sorted(set(attention.clip.tolist()))
    with open_video(video, attention.levels) as source:
        for number, frame in zip(numbers, source.read(numbers), strict=True):
            step = int(np.lexsort((abs(attention.times - number), attention.frames != number))[0])
            sheet = _Sheet(attention, frame.shape, 1, 2)
            still = sheet.panel(0, 0, query_frame, f"query, frame {attention.query.frame}")
            playing = sheet.panel(0, 1, frame.numpy(), f"frame {number}", heat_of=step)
            for position, weight in attention.strongest(arrows):
                if position.step == step:
                    sheet.arrow(playing, position, weight, still)
            sheet.mark_query(still)
            canvas = FigureCanvasAgg(sheet.figure)
            canvas.draw()
            yield np.array(canvas.buffer_rgba())[..., :3]


class _Sheet:
    """A grid of frames and a colour bar. Each panel's data coordinates are the video's pixels."""

    def __init__(self, attention: Attention, shape: Sequence[int], rows: int, columns: int) -> None:
        self.attention, self.rows = attention, rows
        side = math.sqrt(shape[0] * shape[1])
        self.height, self.width = PANEL_SIDE * shape[0] / side, PANEL_SIDE * shape[1] / side
        right, top = GAP + columns * (self.width + GAP), GAP + rows * (self.height + TITLE)
        # The video's own resolution, within what keeps text sharp and the picture manageable.
        dpi = min(max(side / PANEL_SIDE, 150), 2400 / (PANEL_SIDE * max(columns, 6)))
        self.figure = Figure((max(right + BAR, 4.2), top + HEADING), dpi, facecolor="white")
        number, name, probability = attention.predicted
        (label,), font = legible({f"class {number}": name})
        heading = (
            f"Block: {attention.kind}, after {attention.block}\n"
            f"This view's prediction: {label} ({probability:.0%})\n"
            f"Weights: {attention.describe_weights()}"
        )
        self.figure.text(GAP, top, heading, transform=self.figure.dpi_scale_trans, size=8, **font)

        # Scaled against uniform weights, so that a faint pattern looks faint.
        signed = attention.weights.min() < 0
        self.top = max(abs(attention.relative).max(), STRONG)
        self.norm = Normalize(-self.top if signed else 1, self.top)
        self.colours = LinearSegmentedColormap.from_list("", _SIGNED if signed else _UNSIGNED)
        axes = self._axes(right, 2 * GAP, 0.08, self.height - 2 * GAP)
        axes.set_facecolor("0.25")  # as under the heat maps, whose weak colours are see-through
        bar = self.figure.colorbar(ScalarMappable(self.norm, self.colours), axes, format="%.3g×")
        bar.set_label("weight / uniform", fontsize=8, labelpad=2)
        axes.tick_params(labelsize=7, length=2, width=0.5, pad=1.5)

    def panel(
        self, row: int, column: int, frame: np.ndarray, title: str, heat_of: int | None = None
    ) -> Axes:
        """A frame, or a dark grey one under the weights of the time step `heat_of`."""
        bottom = GAP + (self.rows - 1 - row) * (self.height + TITLE)
        axes = self._axes(GAP + column * (self.width + GAP), bottom, self.width, self.height)
        attention = self.attention
        height, width, _ = frame.shape
        across, down = attention.cell
        x0, y0, x1, y1 = attention.crop
        if heat_of is not None:
            frame = np.dstack([(0.65 * frame.mean(-1)).astype(np.uint8)] * 3)
            xs = np.append(attention.xs - across / 2, attention.xs[-1] + across / 2).clip(x0, x1)
            ys = np.append(attention.ys - down / 2, attention.ys[-1] + down / 2).clip(y0, y1)
            weights = attention.relative[heat_of]
            axes.pcolormesh(xs, ys, weights, cmap=self.colours, norm=self.norm, rasterized=True)
        y, x = np.ogrid[:height, :width]
        seen = (x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1)
        axes.imshow(np.where(seen[..., None], frame, frame // 2 + 120), aspect="auto")
        axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
        axes.set_title(title, fontsize=8, pad=3)
        axes.set_axis_off()
        return axes

    def arrow(self, source: Axes, position: VideoPosition, weight: float, target: Axes) -> None:
        """A dot on a position, and an arrow from it to the query. Both grow above uniform."""
        query, part = self.attention.query, abs(weight) / abs(self.attention.weights).sum()
        share = float(np.interp(part * self.attention.reach, (1, self.top), (0, 1)))
        colour = POSITIVE if weight > 0 else NEGATIVE
        alpha = 0.2 + 0.8 * share
        dot = {"ms": 2 + 3 * share, "mfc": colour, "mec": "black", "mew": 0.4, "alpha": alpha}
        self._mark(source, position, 3 + share, dot)
        start, end, width = (position.x, position.y), (query.x, query.y), 0.3 + 1.2 * share
        if source is not target or start != end:
            arrow = ConnectionPatch(start, end, source.transData, target.transData, shrinkB=5)
            arrow.set(arrowstyle="-|>", mutation_scale=4 + 3 * share, linewidth=width)
            outline = withStroke(linewidth=width + 0.6, foreground="black", alpha=0.35 * alpha)
            arrow.set(color=colour, alpha=alpha, zorder=1 + share, path_effects=[outline])
            self.figure.add_artist(arrow)

    def mark_query(self, axes: Axes) -> None:
        outline = [withStroke(linewidth=2.6, foreground="black")]
        ring = {"ms": 8, "mfc": "none", "mec": QUERY, "mew": 1.4, "path_effects": outline}
        self._mark(axes, self.attention.query, 5, ring)

    def _axes(self, left: float, bottom: float, width: float, height: float) -> Axes:
        across, down = self.figure.get_size_inches()
        return self.figure.add_axes((left / across, bottom / down, width / across, height / down))

    def _mark(
        self, axes: Axes, position: VideoPosition, zorder: float, style: dict[str, Any]
    ) -> None:
        # On the figure, so that it lies over the arrows and is not cut off at a frame's edge.
        mark = Line2D([position.x], [position.y], marker="o", zorder=zorder, **style)
        mark.set_transform(axes.transData)
        self.figure.add_artist(mark)
