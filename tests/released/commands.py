"""The commands that wrote the folder 0.2.0. Each later release must go on opening those files.

They were run in that release:  python tests/released/commands.py tests/released/0.2.0
The runs happen in /data, since their files record where they ran.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch

import nlnet
from nlnet.data.builtin import generate

PLACE = Path("/data")
VIDEOS = Path("nlnet/colour-match-1")  # with XDG_CACHE_HOME above it, the built-in task's videos
SMALL = [
    *("model.width=2", "recipe.batch_size=4", "recipe.epochs=2", "recipe.optimiser=sgd"),
    *("recipe.lr=0.05", "data.workers=0", "trainer.accelerator=cpu", "trainer.log_every_n_steps=1"),
]
SWEEP = ["sweep", "i3d", *SMALL, "seed=0"]
# Everything that has a state or draws random numbers.
STATEFUL = [
    *("model.dropout=0.5", "recipe.short_side=[32,48]", "recipe.flip=true"),
    *("recipe.colour_jitter=0.4", "recipe.precise_bn_batches=2", "trainer.precision=32-true"),
]
LOSSES = [
    "model.nl=gaussian model.nl_extent=space",
    "model.nl=dot_product model.arch=i3d recipe.clips_per_device=2",
    "model.nl=concatenation model.nl_at=dense recipe.optimiser=adamw recipe.lr=0.003",
]
# That is in the middle of the second epoch.
STOP_AFTER_FOUR_STEPS = """
import itertools, signal
from torch.optim.optimizer import register_optimizer_step_post_hook
from nlnet.cli.main import main
steps = itertools.count(1)
register_optimizer_step_post_hook(
    lambda *_: signal.raise_signal(signal.SIGTERM) if next(steps) == 4 else None
)
main()
"""


def training(place, name, *overrides):
    data = ["data=folder", f"data.root={place / VIDEOS / 'train'}", "model=tiny", "recipe=builtin"]
    return ["train", *data, *SMALL, *STATEFUL, f"run_dir={place / name}", *overrides]


def logits(folder):
    """Of a clip that needs no random numbers."""
    clip = (torch.arange(8 * 32 * 32 * 3) ** 2 % 251).byte().view(1, 8, 32, 32, 3)
    model = nlnet.load_model(folder)
    return model(model.preprocessing.normalise(clip))[0].tolist()


def losses(folder):
    with (folder / "metrics.csv").open(newline="") as file:
        return [float(row["batch_loss"]) for row in csv.DictReader(file) if row["batch_loss"]]


def write(target):
    os.environ.update(XDG_CACHE_HOME=str(PLACE), OMP_NUM_THREADS="1")
    generate(PLACE / VIDEOS, {"train": 16, "test": 4})

    def run(*arguments):
        subprocess.run([Path(sys.executable).with_name("nlnet"), *arguments], cwd=PLACE, check=True)

    run(*training(PLACE, "finished", "model.nl=embedded_gaussian"))
    run("evaluate", "finished", "run_dir=evaluation", "data.workers=0")
    run(*SWEEP)
    stopped = training(PLACE, "stopped", "model.nl=embedded_gaussian")
    subprocess.run([sys.executable, "-c", STOP_AFTER_FOUR_STEPS, *stopped])

    folders = sorted(path.parent.parent for path in PLACE.rglob("last.ckpt"))
    values = {"logits": {str(path.relative_to(PLACE)): logits(path) for path in folders}}
    derived = shutil.ignore_patterns("*.png", "log.txt", "table.*", "matplotlib")
    shutil.copytree(PLACE, target, ignore=derived)
    values["losses"] = {}
    for number, overrides in enumerate(LOSSES):
        run(*training(PLACE, f"losses{number}", *overrides.split()))
        values["losses"][overrides] = losses(PLACE / f"losses{number}")
    (target / "values.json").write_text(json.dumps(values, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
