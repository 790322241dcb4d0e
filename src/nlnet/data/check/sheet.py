"""A picture of training clips as the network receives them, and of the groups."""

import io
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from PIL import Image, ImageOps

from nlnet.data.check.report import printable
from nlnet.data.clips import read_clip
from nlnet.data.samples import Catalog, Sample
from nlnet.data.sampling import fit_segment
from nlnet.data.transforms import Augmentation
from nlnet.data.video import open_video
from nlnet.errors import VideoError
from nlnet.files import save_output
from nlnet.fonts import can_draw, families_for
from nlnet.options.schema import Options
from nlnet.preprocessing import Preprocessing

CLIPS = COLUMNS = 8
GROUPS = 12
CLIP_INCHES, TILE_INCHES = 1.3, 0.95
TILE_PIXELS, GAP_PIXELS = 96, 3

T = TypeVar("T")


def save_contact_sheet(
    catalog: Catalog,
    readable: dict[str, list[Sample]],
    options: Options,
    preprocessing: Preprocessing,
    augmentation: Augmentation,
    path: Path,
) -> None:
    """On the left, a row for each of a few random clips. On the right, one for each of some groups.

    `readable` has the videos of each split that can be drawn.
    """
    height = (CLIP_INCHES + 0.25) * CLIPS
    widths = [CLIP_INCHES * min(max(preprocessing.frames, 4), COLUMNS), TILE_INCHES * COLUMNS]
    figure = Figure(figsize=(sum(widths), height), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=widths, squeeze=False)[0]
    videos = readable.get("train") or max(readable.values(), key=len)
    _draw_clips(left, catalog.root, videos, options, preprocessing, augmentation)
    _draw_groups(right, catalog, readable, options.data.folder_fps, preprocessing)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    save_output(path, picture.getbuffer())


def _draw_clips(
    panel: SubFigure,
    root: Path,
    videos: list[Sample],
    options: Options,
    preprocessing: Preprocessing,
    augmentation: Augmentation,
) -> None:
    rng = np.random.default_rng(options.seed)
    chosen = [videos[place] for place in sorted(rng.permutation(len(videos))[:CLIPS])]
    shown = _evenly_spaced(list(range(preprocessing.frames)), COLUMNS)
    for axes, video in zip(_rows(panel, "Training clips", CLIPS), chosen, strict=False):
        file, fps = root / video.name, options.data.folder_fps
        clip = read_clip(file, preprocessing, augmentation, rng, fps, segment=video.segment)
        labels = dict.fromkeys(name for part in clip.shown for name in video.labels_between(*part))
        caption = f"{', '.join(labels)}: {video.name}, {clip.start:.1f} to {clip.end:.1f} s"
        frames = augmentation.finish(clip.pixels, rng).numpy()[shown]
        _draw_row(axes, np.concatenate(frames, axis=1), caption)


def _draw_groups(
    panel: SubFigure,
    catalog: Catalog,
    readable: dict[str, list[Sample]],
    folder_fps: float,
    preprocessing: Preprocessing,
) -> None:
    """Groups from the largest to the smallest, each with one frame of some of its videos."""
    members: dict[str, list[Sample]] = defaultdict(list)
    splits: dict[str, set[str]] = defaultdict(set)
    for split, videos in readable.items():
        for video in videos:
            members[str(video.group)].append(video)
            splits[str(video.group)].add(split)
    by_size = sorted(members, key=lambda group: (-len(members[group]), group))
    title = f"{len(members):,} groups by {catalog.grouped_by or 'file name'}. "
    title += "A row should show one source, and no two rows the same."

    step = TILE_PIXELS + GAP_PIXELS
    shown = _evenly_spaced(by_size, GROUPS)
    for axes, group in zip(_rows(panel, title, GROUPS), shown, strict=False):
        row = Image.new("RGB", (COLUMNS * step, TILE_PIXELS), "white")
        for column, video in enumerate(_evenly_spaced(members[group], COLUMNS)):
            row.paste(_tile(catalog.root, video, folder_fps, preprocessing), (column * step, 0))
        places = " and ".join(sorted(splits[group]))
        _draw_row(axes, np.asarray(row), f"{group}: {len(members[group]):,} in {places}")


def _tile(
    root: Path, sample: Sample, folder_fps: float, preprocessing: Preprocessing
) -> Image.Image:
    """The middle frame of a video or a segment, as a square. It is black if that is damaged."""
    size = TILE_PIXELS, TILE_PIXELS
    try:
        with open_video(root / sample.name, preprocessing.levels) as video:
            start, end = fit_segment(video, folder_fps, sample.segment)
            _, seconds = fit_segment(video, folder_fps)
            (frame,) = video.read([int((start + end) / 2 / seconds * video.frames)])
    except VideoError:
        return Image.new("RGB", size)
    return ImageOps.pad(Image.fromarray(frame.numpy()), size, color="white")


def _rows(panel: SubFigure, title: str, count: int) -> list[Axes]:
    title = textwrap.fill(_drawable(title), 90)
    panel.suptitle(title, fontsize=10, family=families_for(title), parse_math=False)
    rows = list(panel.subplots(count, squeeze=False)[:, 0])
    for axes in rows:
        axes.set_axis_off()
    return rows


def _draw_row(axes: Axes, pixels: np.ndarray, caption: str) -> None:
    caption = _drawable(caption)
    axes.imshow(pixels)
    axes.set_title(caption, loc="left", fontsize=8, family=families_for(caption), parse_math=False)


def _drawable(text: str) -> str:
    return "".join(c if can_draw(c) else "?" for c in printable(text))


def _evenly_spaced(items: list[T], count: int) -> list[T]:
    """At most `count` of the items, among them the first and the last."""
    places = np.linspace(0, len(items) - 1, min(len(items), count)).round().astype(int)
    return [items[place] for place in places]
