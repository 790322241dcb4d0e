"""A run's learning curves."""

from pathlib import Path

from matplotlib.figure import Figure

from nlnet.runs.metrics import read_metrics

_LOSSES = {"batch_loss": "single batches", "train_loss": "epoch mean"}
_ACCURACIES = {
    "train_clip_top1": "training top-1",
    "val_clip_top1": "validation top-1",
    "val_clip_map": "validation mAP",
}


def plot_curves(metrics: Path, picture: Path) -> None:
    rows = read_metrics(metrics)
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    panels = (("training loss", _LOSSES), ("one clip a video (%)", _ACCURACIES))
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels, strict=True):
        for column, label in curves.items():
            if points := [(row["step"] + 1, row[column]) for row in rows if column in row]:
                style = {"alpha": 0.4} if column == "batch_loss" else {"marker": "."}
                axes.plot(*zip(*points, strict=True), label=label, **style)
                axes.legend(frameon=False)
        axes.set(xlabel="step", ylabel=title)
        axes.grid(alpha=0.3)
    figure.savefig(picture, dpi=120)
