"""A picture of training clips, as the network receives them."""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nlnet.data.check.report import printable
from nlnet.data.clips import read_clip
from nlnet.data.samples import Sample
from nlnet.data.transforms import Augmentation
from nlnet.files import save_output
from nlnet.fonts import can_draw, families_for
from nlnet.options.schema import Options
from nlnet.preprocessing import Preprocessing

ROWS = COLUMNS = 8


def save_contact_sheet(
    root: Path,
    videos: list[Sample],
    options: Options,
    preprocessing: Preprocessing,
    augmentation: Augmentation,
    path: Path,
) -> None:
    """One row for each of a few random clips, with up to COLUMNS of its frames."""
    rng, frames = np.random.default_rng(options.seed), preprocessing.frames
    chosen = [videos[place] for place in sorted(rng.permutation(len(videos))[:ROWS])]
    shown = np.linspace(0, frames - 1, min(frames, COLUMNS)).round().astype(int)
    figure = Figure(figsize=(max(1.5 * len(shown), 6), 1.8 * len(chosen)), layout="constrained")
    for axes, video in zip(figure.subplots(len(chosen), squeeze=False)[:, 0], chosen, strict=True):
        file, fps = root / video.name, options.data.folder_fps
        clip = read_clip(file, preprocessing, augmentation, rng, fps, segment=video.segment)
        labels = dict.fromkeys(name for part in clip.shown for name in video.labels_between(*part))
        caption = f"{', '.join(labels)}: {video.name}, {clip.start:.1f} to {clip.end:.1f} s"
        caption = "".join(c if can_draw(c) else "?" for c in printable(caption))
        axes.imshow(np.concatenate(augmentation.finish(clip.pixels, rng).numpy()[shown], axis=1))
        font = families_for(caption)
        axes.set_title(caption, loc="left", fontsize=8, family=font, parse_math=False)
        axes.set_axis_off()
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    save_output(path, picture.getbuffer())
