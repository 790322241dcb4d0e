"""Ways to tell a block the order of frames, compared on lip reading (MIRACL-VC1).

    python benchmarks/position.py FOLDER [--seeds 3] [--epochs 12]

FOLDER has mouth crops of 48×48 and labels.csv, with the columns path, label and speaker. Seven
speakers train and three are scored. The other five are never read, so they remain for a test.
"""

import argparse
import csv
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import nlnet
from nlnet.nn import positions

TRAIN, SCORED = ("F01", "F05", "F06", "F09", "F10", "M01", "M07"), ("F02", "F07", "M04")
FORMS = ("no block", "paper", "input", "embeddings", "rotary", "bias", "code without a block")
FRAMES, SIZE, CROP, BATCH = 8, 36, 32, 16
CHANNELS = 32  # after res3


class Trial(nlnet.NonLocalBlock):
    """The forms that the library does not have."""

    def __init__(self, form: str) -> None:
        super().__init__(CHANNELS, subsample="before", scale=True)
        self.form = form
        # One for each offset from query to key. It starts by favouring the next frame.
        self.bias = nn.Parameter(-(torch.arange(1.0 - FRAMES, FRAMES) - 1).abs())

    def forward(self, x: Tensor, mask: None = None) -> Tensor:  # type: ignore[override]
        x_i = x.movedim(1, -1)
        if self.form == "code without a block":
            return x + positions.time_code(x_i).movedim(-1, 1)
        if self.form == "input":
            x_i = x_i + positions.time_code(x_i)
        theta, (phi, g) = self.theta(x_i), positions.at_j(x_i, "before", self.phi, self.g)
        if self.form == "rotary":
            theta, phi = rotated(theta), rotated(phi)
        scores = self.scale * self.group(theta) @ self.group(phi).mT
        if self.form == "bias":
            t_i, t_j = (torch.arange(n) * FRAMES // n for n in scores.shape[1:])
            scores = scores + self.bias[t_j - t_i[:, None] + FRAMES - 1]
        z = self.norm(self.w_z(scores.softmax(-1) @ self.group(g)).flatten(0, 1))
        return x + positions.like_input(z, x, self.extent)


def rotated(x: Tensor) -> Tensor:
    """Each pair of channels, turned by its angle in the time code."""
    code = positions.time_code(x)
    (a, b), (cos, sin) = ((t[..., ::2], t[..., 1::2]) for t in (x, code))
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def read(folder: Path, speakers: tuple[str, ...]) -> tuple[Tensor, Tensor]:
    """Clips [N, 3, FRAMES, SIZE, SIZE], with a frame from each eighth of a video, and labels."""
    with (folder / "labels.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["speaker"] in speakers]
    classes, clips = sorted({row["label"] for row in rows}), []
    for row in rows:
        path = folder / row["path"]
        indices = ((torch.arange(FRAMES) + 0.5) * nlnet.count_frames(path) / FRAMES).int().tolist()
        frames = torch.as_tensor(nlnet.read_frames(path, indices)).movedim(-1, 1) / 255
        clips.append(F.interpolate(frames, SIZE, mode="bilinear", antialias=True).transpose(0, 1))
    labels = torch.tensor([classes.index(row["label"]) for row in rows])
    return (torch.stack(clips) - 0.45) / 0.225, labels


def trained(form: str, seed: int, clips: Tensor, labels: Tensor, epochs: int) -> nn.Module:
    torch.manual_seed(seed)
    model = nlnet.build_model(
        "c2d",
        10,
        width=CHANNELS // 2,
        num_classes=int(labels.max()) + 1,
        geometry="slowfast_nopool",
        dropout=0,
        nl="none" if form == "no block" else "embedded_gaussian",
        nl_at="res3",
        nl_position="time" if form == "embeddings" else "none",
    ).use_fastest_layout()
    if form not in ("no block", "paper", "embeddings"):
        with torch.random.fork_rng(devices=[]):  # so that every form sees the same batches
            model.non_local["res3_0"] = Trial(form)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(clips)).split(BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.003, len(batches), pct_start=0.1)
    for batch in batches:
        h, w = torch.randint(SIZE - CROP + 1, (2,)).tolist()
        logits = model(clips[batch][..., h : h + CROP, w : w + CROP])
        optimiser.zero_grad()
        F.cross_entropy(logits, labels[batch], label_smoothing=0.1).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=12)
    given = parser.parse_args()
    training, (clips, labels) = read(given.folder, TRAIN), read(given.folder, SCORED)
    middle = slice((SIZE - CROP) // 2, (SIZE + CROP) // 2)
    for seed in range(given.seeds):
        for form in FORMS:
            model = trained(form, seed, *training, given.epochs)
            with torch.no_grad():
                right = model(clips[..., middle, middle]).argmax(1) == labels
            spent = f"{time.process_time():.0f} s of CPU so far"
            print(f"seed {seed}, {form}: {right.float().mean():.1%} ({spent})", flush=True)


if __name__ == "__main__":
    main()
