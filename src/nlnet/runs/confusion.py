"""Which classes a network takes for which, as counts and as a picture."""

import io
import logging
import math
from pathlib import Path

import numpy as np

from nlnet.files import write_whole
from nlnet.fonts import LONGEST, can_draw, families_for

log = logging.getLogger(__name__)

COUNTED, NAMED = 15, 40  # up to so many classes, cells show their counts and axes their names
MISTAKES = 30  # listed beside a matrix without counts
MAX_CELLS = 700  # along a side. Matplotlib takes about 100 bytes for each pixel of the matrix.


def count_confusions(true: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """From bool [videos, classes] to [true class, predicted class].

    With several labels a video, another class that it does show is no confusion.
    """
    counts = true.T.astype(np.float32) @ (chosen & ~true).astype(np.float32)
    return counts.astype(int) + np.diag((true & chosen).sum(0))


def save_confusion(path: Path, counts: np.ndarray, videos: np.ndarray, names: list[str]) -> None:
    """`videos` is each class's number of them."""
    try:
        write_whole(path, draw_confusion(counts, videos, names))
    except Exception as error:  # a broken font, say, must not cost a run its result
        log.warning("%s could not be drawn: %s", path, error)


def commonest_mistakes(counts: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of a true and a predicted class."""
    mistakes = [(a, b) for a, b in np.argwhere(counts).tolist() if a != b]
    return sorted(mistakes, key=lambda cell: -counts[cell])[:MISTAKES]


def draw_confusion(
    counts: np.ndarray, videos: np.ndarray, names: list[str], *, in_report: bool = False
) -> bytes:
    """A PNG. A report lists the classes and the commonest mistakes itself."""
    from matplotlib import colors, rc_context  # which is slow to load
    from matplotlib.figure import Figure

    n, (labels, fonts) = len(names), _labels(names)
    classes_per_cell = math.ceil(n / MAX_CELLS)
    shares = _largest_in_cells(100 * counts / videos.clip(1)[:, None], classes_per_cell)
    inches = min(2 + 0.3 * n, 6 if in_report else 8)  # a page shrinks it, and its type too
    style = {"font.family": fonts, "font.size": 9, "text.parse_math": False, "text.usetex": False}
    with rc_context(style):  # type: ignore[arg-type]
        figure = Figure(figsize=(inches, inches))
        axes = figure.add_axes((0, 0, 1, 1), xlabel="predicted class", ylabel="true class")
        # On a square-root scale, rare mistakes still show.
        scale = colors.PowerNorm(0.5, 0, 100)
        end = len(shares) * classes_per_cell - 0.5  # so that the axes count classes
        image = axes.imshow(
            shares, cmap="Blues", norm=scale, interpolation="nearest", extent=(-0.5, end, end, -0.5)
        )
        bar = axes.inset_axes((1 + 0.15 / inches, 0, 0.15 / inches, 1))
        figure.colorbar(image, bar, ticks=[0, 5, 25, 50, 100], label="% of the true class's videos")
        if n <= NAMED:
            axes.set_xticks(range(n), labels, rotation=45, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(n), labels)
        else:
            axes.spines[:].set_position(("outward", 2))  # or they would hide the outer classes
        if n > NAMED or labels != names:
            source = "the table of classes" if in_report else "classes.csv"
            title = f"Class numbers are those of {source}."
            if classes_per_cell > 1:
                title += f" A cell shows the largest share among {classes_per_cell} classes a side."
            axes.set_title(title, loc="left", fontsize=8)
        if n <= COUNTED:
            for row, column in np.argwhere(counts).tolist():
                colour = "white" if shares[row, column] > 40 else "black"
                axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
        elif not in_report:
            mistakes = _list_mistakes(counts, videos, labels)
            figure.text(1 + 1.1 / inches, 1, mistakes, va="top", linespacing=1.5)
        dpi = max(120, 2 * len(shares) // inches)  # two pixels a cell at least
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=dpi, bbox_inches="tight")
    return picture.getvalue()


def _largest_in_cells(shares: np.ndarray, classes_per_cell: int) -> np.ndarray:
    """A smaller matrix in which every mistake still shows."""
    starts = np.arange(0, len(shares), classes_per_cell)
    rows = np.maximum.reduceat(shares, starts, axis=0)
    return np.maximum.reduceat(rows, starts, axis=1)


def _list_mistakes(counts: np.ndarray, videos: np.ndarray, labels: list[str]) -> str:
    mistakes = commonest_mistakes(counts)
    lines = [f"{counts[a, b]} of {videos[a]}:  {labels[a]}  →  {labels[b]}" for a, b in mistakes]
    return "\n".join(["Commonest mistakes (true → predicted)", "", *(lines or ["none"])])


def _labels(names: list[str]) -> tuple[list[str], list[str]]:
    """The names as they can be drawn, and the font families that it takes.

    A shortened name ends in its class's number, and one that no font has is only that number.
    A newly installed font is found once matplotlib's font cache has been deleted.
    """

    def label(number: int, name: str) -> str:
        if not name.isprintable() or not can_draw(name):
            return f"#{number}"
        half = LONGEST // 2 - 2
        return name if len(name) <= LONGEST else f"{name[:half]}…{name[-half:]} #{number}"

    labels = [label(number, name) for number, name in enumerate(names)]
    return labels, families_for("".join(labels))
