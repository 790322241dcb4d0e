"""metrics.csv, which a run appends to as it goes, and its picture."""

import csv
import io
from functools import partial
from pathlib import Path

from nlnet.files import as_csv, when_closed, write_whole
from nlnet.runs.records import damaged, read_text

Row = dict[str, float]

_LOSSES = {"batch_loss": "single batches", "train_loss": "epoch mean", "val_loss": "validation"}
_ACCURACIES = {
    "train_clip_top1": "training top-1",
    "val_clip_top1": "validation top-1",
    "val_clip_mean_class": "validation mean-class",
    "val_clip_map": "validation mAP",
}


def read_metrics(path: Path) -> list[Row]:
    """Each row's filled cells, also as a spreadsheet saves them in any country.

    A last line that a crash cut short is left out.
    """
    lines = read_text(path).removeprefix("\ufeff").split("\n")
    delimiter = max(",;\t", key=lines[0].count)
    if lines[-1].count(delimiter) < lines[0].count(delimiter) or lines[-1].endswith(tuple("e-")):
        lines.pop()
    try:
        table = csv.DictReader(lines, delimiter=delimiter)
        rows = [{k: float(v.replace(",", ".")) for k, v in row.items() if v} for row in table]
        return [r | {k: int(r[k]) for k in {"step"} | {"epoch"} & set(r)} for r in rows if r]
    except (AttributeError, KeyError, OverflowError, ValueError, csv.Error):
        raise damaged(path, "it is not a table of numbers by step") from None


class MetricsFile:
    def __init__(self, path: Path, columns: list[str], steps_done: int) -> None:
        """Keeps the rows of the first `steps_done` steps. Later ones will be written again."""
        self.path, self.columns = path, columns
        rows = read_metrics(path) if steps_done and path.exists() else []
        self.earlier_rows = [row for row in rows if row["step"] < steps_done]
        self._rewrite(self.earlier_rows)

    def write(self, row: Row) -> None:
        if row.keys() - self.columns:  # a callback logs something new
            return self._rewrite([*read_metrics(self.path), row])
        append = partial(self.path.open, "a", encoding="utf-8", newline="")
        with when_closed(self.path, append) as file:
            csv.DictWriter(file, self.columns).writerow(row)

    def _rewrite(self, rows: list[Row]) -> None:
        self.columns = list(dict.fromkeys([*self.columns, *(name for row in rows for name in row)]))
        cells = [[row.get(name) for name in self.columns] for row in rows]
        write_whole(self.path, as_csv([self.columns, *cells]))


def plot_curves(folder: Path) -> None:
    write_whole(folder / "curves.png", draw_curves(folder))


def draw_curves(folder: Path) -> bytes:
    from matplotlib.figure import Figure  # which is slow to load

    rows = read_metrics(folder / "metrics.csv")
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    panels = (("loss", _LOSSES), ("one clip a video (%)", _ACCURACIES))
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels, strict=True):
        for column, label in curves.items():
            if points := [(row["step"] + 1, row[column]) for row in rows if column in row]:
                style = {"alpha": 0.4} if column == "batch_loss" else {"marker": "."}
                axes.plot(*zip(*points, strict=True), label=label, **style)
                axes.legend(frameon=False)
        axes.set(xlabel="step", ylabel=title)
        axes.grid(alpha=0.3)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    return picture.getvalue()
