"""A picture of training clips, as the network receives them."""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from nlnet.files import save_output

COLUMNS = 8


def save_contact_sheet(clips: list[tuple[str, Tensor]], path: Path) -> None:
    """One row for each caption and uint8 clip [T, H, W, 3], with up to COLUMNS of its frames."""
    frames = len(clips[0][1])
    shown = np.linspace(0, frames - 1, min(frames, COLUMNS)).round().astype(int)
    figure = Figure(figsize=(max(1.5 * len(shown), 6), 1.8 * len(clips)), layout="constrained")
    for axes, (caption, clip) in zip(
        figure.subplots(len(clips), squeeze=False)[:, 0], clips, strict=True
    ):
        axes.imshow(np.concatenate(clip.numpy()[shown], axis=1))
        axes.set_title(caption, loc="left", fontsize=8, parse_math=False)
        axes.set_axis_off()
    figure.savefig(file := io.BytesIO(), format="png", dpi=120)
    save_output(path, file.getbuffer())
