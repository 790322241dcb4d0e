"""Compares heads for the frozen X-CLIP, on training people only. About 5 minutes on 2 cores.

    python study/choose_default.py DATA

Each head is a weighted set of statistics of one clip a video. Ridge regression stands in for
training, so that a head takes a moment. Each person is left out in turn. Of UCF101, only the four
groups that no official split tests on take part. The last column is for telling a clip of UTD-MHAD
from itself at twice the pace, as the mean over every third action.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F
from default_data import UCF101_SPLITS, Video, ucf101, utd_mhad, weizmann
from torch import Tensor

from nlnet.console import format_table, progress
from nlnet.data.clips import read_views
from nlnet.models.base import VideoModel
from nlnet.models.build import build
from nlnet.models.head import LEAST_SPREAD, STATISTICS, motion_statistics
from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from nlnet.weights.pretrained import load_pretrained

RIDGE = 0.1
# The share of each group of statistics in the similarity of two clips.
TOKEN, FLOW = {"token": 4, "token's spread": 2}, {"amounts": 2, "shares": 2}
PACE = {"pace": 0.8}
PATCHES, MOTION = {"patches": 1.5}, dict.fromkeys(STATISTICS, 1) | {"mean": 0.25}
HEADS = {
    "class token": {"token": 1},
    "motion head": MOTION | {"token": 4},
    "motion head, with the flow": MOTION | {"token": 4} | FLOW,
    "flow head": TOKEN | FLOW | PATCHES | PACE,
    "  without the pace": TOKEN | FLOW | PATCHES,
    "  without the flow": TOKEN | PATCHES | PACE,
    "  without the patches": TOKEN | FLOW | PACE,
    "  without the class token": FLOW | PATCHES | PACE,
}


def training_videos(data: Path) -> dict[str, list[Video]]:
    in_every_split = zip(*(ucf101(data, split) for split in UCF101_SPLITS), strict=True)
    never_tested = [each[0] for each in in_every_split if all(v.split == "train" for v in each)]
    return {
        # A fold has one group of each class.
        "ucf101-10": [video._replace(person=video.person[-3:]) for video in never_tested],
        "weizmann": [video for video in weizmann(data) if video.split == "train"],
        "utd-mhad": [video for video in utd_mhad(data) if video.split == "train"],
    }


def the_default() -> VideoModel:
    plan = resolve(compose_options(["data=folder"]))
    model = build(plan.model).eval()
    load_pretrained(model, plan.pretrained)
    model.preprocessing = plan.preprocessing
    return model


def statistics(model: VideoModel, path: Path, speed: int = 1) -> dict[str, Tensor]:
    """Each is [1, values]. A faster video gives the same moments, with more change in a pair."""
    clips = replace(model.preprocessing, stride=speed * model.preprocessing.stride)
    (clip,) = read_views(path, clips, folder_fps=30).cut()
    x = model.features(model.preprocessing.normalise(clip[None]))
    patches, token, spread, flow, pace = model.head.statistics(*x)
    amounts, shares = flow.chunk(2, 1)
    found = {"patches": patches, "token": token, "token's spread": spread}
    found |= {"amounts": amounts, "shares": shares, "pace": pace}
    return found | dict(zip(STATISTICS, motion_statistics(x.map).unbind(1), strict=True))


def accuracy(rows: list[dict[str, Tensor]], head: dict[str, float], videos: list[Video]) -> float:
    values = {name: torch.cat([row[name] for row in rows]) for name in head}
    names = sorted({video.label for video in videos})
    labels = torch.tensor([names.index(video.label) for video in videos])
    right = 0
    for person in {video.person for video in videos}:
        held = torch.tensor([video.person == person for video in videos])
        kernel = 0
        for name, share in head.items():
            variance, mean = torch.var_mean(values[name][~held], 0)
            z = (values[name] - mean) / (variance + LEAST_SPREAD**2).sqrt()
            kernel = kernel + share * z @ z[~held].T / z.shape[1]
        seen, targets = kernel[~held], F.one_hot(labels[~held], len(names)).float()
        ridge = RIDGE * seen.diag().mean() * torch.eye(len(seen))
        scores = kernel[held] @ torch.linalg.solve(seen + ridge, targets - targets.mean(0))
        right += (scores.argmax(1) == labels[held]).sum().item()
    return 100 * right / len(videos)


@torch.no_grad()
def main(data: Path) -> None:
    model, sets, scores = the_default(), training_videos(data), defaultdict(list)
    rows = {}
    for folder, videos in sets.items():
        for video in progress(videos, len(videos), folder):
            rows[video] = statistics(model, data / folder / video.path)
        for name, head in HEADS.items():
            scores[name].append(accuracy([rows[video] for video in videos], head, videos))

    by_action = defaultdict(list)
    for action in sorted({video.label for video in sets["utd-mhad"]})[::3]:
        slow = [video for video in sets["utd-mhad"] if video.label == action]
        both = [rows[video] for video in slow]
        both += [statistics(model, data / "utd-mhad" / video.path, speed=2) for video in slow]
        videos = slow + [video._replace(label="fast") for video in slow]
        for name, head in HEADS.items():
            by_action[name].append(accuracy(both, head, videos))
    table = [
        [name, *(f"{s:.1f}" for s in [*scores[name], fmean(by_action[name])])] for name in HEADS
    ]
    print(format_table([["head", *sets, "twice the pace"], *table]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
