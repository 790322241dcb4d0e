"""The commands that wrote the folder 0.3.0. Each later release must go on opening those files.

They were run in tests/, with the Python of an untouched 0.3.0:

    OMP_NUM_THREADS=1 python -m released.commands_0_3_0 released/0.3.0

The runs happen in /data, since their files record where they ran. Checkpoints and other large
files are stored as NAME.xz, and `unpack` gives them back byte for byte.
"""

import csv
import importlib
import itertools
import json
import lzma
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.optim.optimizer import register_optimizer_step_post_hook

from nlnet.cli.main import main
from released.commands import PLACE, STATEFUL, VIDEOS, logits, losses

CLASSES = ("left", "right")
PEOPLE = ("ann", "bob", "cy", "dee", "eve", "flo", "gus", "hal", "ivy", "jo")
CONV_NETWORK = "test_efficientnet.r160_in1k"
LARGEST_PLAIN_FILE = 50_000  # bytes

MACHINE = [
    *("data.workers=0", "trainer.accelerator=cpu", "trainer.precision=32-true"),
    "trainer.log_every_n_steps=1",
]
RECIPE = [
    *("recipe=builtin", "recipe.frames=4", "recipe.batch_size=4", "recipe.epochs=3"),
    *("recipe.optimiser=sgd", "recipe.lr=0.05"),
]
TINY = ["model=tiny", "model.width=2", *RECIPE]
BLOCK = "model.nl=embedded_gaussian"
SWEEP = ["sweep", "i3d", "data=builtin", "data.folds=2", *TINY, *MACHINE]
MISSING_JOB = "nl_i3d/fold1/seed0"
STOP_AFTER = 4  # steps, which is in the middle of the second epoch
TWINS = {"stopped": "finished", "vit_stopped": "vit"}

PLUGIN = '''\
"""A user's block."""

from torch import nn

import nlnet


@nlnet.register_block("pinned")
class Pinned(nn.Module):
    def __init__(self, channels, *, ratio=4):
        super().__init__()
        self.squeeze = nn.Linear(channels, channels // ratio)
        self.w_z = nn.Linear(channels // ratio, channels)
        nn.init.zeros_(self.w_z.weight)
        nn.init.zeros_(self.w_z.bias)

    def forward(self, x):
        summary = self.w_z(self.squeeze(x.mean((2, 3, 4))).tanh())
        return x + summary[:, :, None, None, None]
'''


def folder_data(root):
    return ["data=folder", f"data.root={root}", "data.holdout=0.4"]


def training(place, name):
    """The command of the stored run `name`."""
    videos = folder_data(place / "videos")
    vit = [
        *("model=dinov2", f"model.pretrained={place / 'vit_weights.safetensors'}", BLOCK),
        *("model.arch_options.network=test_vit", "recipe=frozen", "recipe.crop=32"),
        *("recipe.frames=4", "recipe.batch_size=4", "recipe.epochs=3"),
        "recipe.lr=0.03",  # so that the block, which starts as the identity, shows in the logits
    ]
    conv = [
        *("model=timm", f"model.pretrained=timm/{CONV_NETWORK}"),
        *(BLOCK, "model.nl_at=res3", *RECIPE, "recipe.train_from=head", "recipe.lr=0.005"),
    ]
    plugin = ["plugins=[pinned_lab]", "model.nl=pinned", "model.nl_options.ratio=2"]
    options = {
        "finished": [*videos, *TINY, *STATEFUL, BLOCK],
        "vit": [*videos, *vit],
        "timm": [*videos, *conv],
        "tuned": [*videos, "model=checkpoint", f"model.pretrained={place / 'finished'}", *RECIPE],
        "plugin": [*videos, *TINY, *plugin],
        "on_prepared": [*folder_data(place / "prepared"), *TINY],
        "on_frames": [*folder_data(place / "frames"), *TINY],
    }
    return ["train", *options[TWINS.get(name, name)], *MACHINE, f"run_dir={place / name}"]


def multirun(place, seeds):
    varied = [f"seed={seeds}", "model.nl=none,gaussian"]
    options = [*folder_data(place / "videos"), *TINY, *MACHINE, f"run_dir={place / 'multirun'}"]
    return ["train", "-m", *varied, *options]


def preparing(place):
    return ["prepare", place / "videos", place / "prepared", "--size", "32", "--workers", "1"]


def draw(seed, label, length):
    """A pattern of colours that slides to the left or right: uint8 [length, 48, 48, 3]."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    pattern = np.asarray(Image.fromarray(coarse).resize((48, 48), Image.Resampling.BILINEAR))
    speed = -2 if label == "left" else 2
    return np.stack([np.roll(pattern, speed * step, axis=1) for step in range(length)])


def write_video(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=30, options={"qmin": "4", "qmax": "4"})
        stream.height, stream.width = frames[0].shape[:2]
        stream.thread_count = 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def write_frames(folder, frames):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(folder / f"{number:04d}.jpg")


def write_data():
    from nlnet.data.builtin import generate

    generate(PLACE / VIDEOS, {"train": 16, "test": 4})
    for seed, (person, label) in enumerate(itertools.product(PEOPLE, CLASSES)):
        name = f"{label}/{person}_{label}"
        if label == "left" and person in PEOPLE[:3]:
            write_frames(PLACE / "videos" / name, draw(seed, label, 6))
        else:
            write_video(PLACE / "videos" / f"{name}.mp4", draw(seed, label, 6))
        if person in PEOPLE[:5]:  # other videos, under the same names
            write_frames(PLACE / "frames" / name, draw(100 + seed, label, 4))


def write_weights(network, path):
    """Seeded weights that repeat after a prime number of values, so that they compress well."""
    import timm

    torch.manual_seed(0)
    model, values = timm.create_model(network), torch.randn(1009)
    for number, weight in enumerate(model.parameters()):
        if weight.dim() > 1:
            repeated = values[(37 * number + torch.arange(weight.numel())) % len(values)]
            weight.data = repeated.view(weight.shape) / weight[0].numel() ** 0.5
    # Without true statistics in batch norm, the features would hardly depend on the input.
    images = np.concatenate([draw(seed, "left", 1) for seed in range(200, 232)])
    images = torch.from_numpy(images).permute(0, 3, 1, 2) / 64 - 2
    torch.optim.swa_utils.update_bn([images], model)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), path)


def run(*arguments, stop_after=None):
    """Run a command in a process of its own."""

    def command():
        steps = itertools.count(1)

        def stop(*_):
            if next(steps) == stop_after:
                signal.raise_signal(signal.SIGTERM)

        register_optimizer_step_post_hook(stop)
        main([str(argument) for argument in arguments])

    process = multiprocessing.get_context("fork").Process(target=command)
    process.start()
    process.join()
    assert process.exitcode == (143 if stop_after else 0), arguments


def figures(table):
    """The scores, differences and intervals in each row of a table's CSV."""
    columns = ["seeds", "top1", "score_low", "score_high"]
    columns += ["difference", "difference_low", "difference_high"]
    with table.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [{key: float(row[key]) if row[key] else None for key in columns} for row in rows]


def table_of(folder):
    run("table", folder, "--out", PLACE / "table.csv", "--overwrite")
    return figures(PLACE / "table.csv")


def pack(folder):
    for path in list(folder.rglob("*")):
        if path.stat().st_size > LARGEST_PLAIN_FILE:
            path.with_name(f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
            path.unlink()


def unpack(folder):
    for path in list(folder.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()


def write(target):
    from huggingface_hub import constants

    PLACE.mkdir()
    os.chdir(PLACE)
    os.environ["XDG_CACHE_HOME"] = str(PLACE)
    constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE = str(PLACE / "hub"), True

    write_data()
    write_weights("test_vit", PLACE / "vit_weights.safetensors")
    published = PLACE / "hub" / f"models--timm--{CONV_NETWORK}"
    write_weights(CONV_NETWORK, published / "snapshots/0/model.safetensors")
    (published / "refs").mkdir()
    (published / "refs/main").write_text("0")
    (PLACE / "pinned_lab.py").write_text(PLUGIN)

    run(*preparing(PLACE))
    names = ["vit", "timm", "finished", "tuned", "plugin", "on_prepared", "on_frames"]
    for name in names:
        run(*training(PLACE, name))
    for name in TWINS:
        run(*training(PLACE, name), stop_after=STOP_AFTER)
    run("evaluate", "finished", "run_dir=evaluation", *MACHINE[:3])
    run("export", "finished", "--out", "shared.safetensors")
    run(*multirun(PLACE, "0"))
    run(*SWEEP, "seed=0")

    (sweep,) = Path("runs").iterdir()
    values = {"sweep": str(sweep), "complete sweep": table_of(sweep)}
    values["losses"] = {name: losses(Path(name)) for name in [*names, str(sweep / MISSING_JOB)]}
    shutil.rmtree(sweep / MISSING_JOB)
    values["tables"] = {
        name: table_of(name) for name in [*names, "evaluation", "multirun", str(sweep)]
    }

    sys.path.insert(0, str(PLACE))
    importlib.import_module("pinned_lab")
    models = sorted(str(path.parent.parent) for path in Path().rglob("last.ckpt"))
    values["logits"] = {name: logits(name) for name in [*models, "shared.safetensors"]}

    derived = ["*.png", "log.txt", "table.*", "classes.csv"]
    caches = ["matplotlib", "features*", "__pycache__"]
    shutil.copytree(PLACE, target, ignore=shutil.ignore_patterns(*derived, *caches))
    pack(target)
    (target / "values.json").write_text(json.dumps(values, indent=1) + "\n")


if __name__ == "__main__":
    import nlnet.training.train  # noqa: F401  Each command's process then starts with it loaded.

    write(Path(sys.argv[1]).absolute())
