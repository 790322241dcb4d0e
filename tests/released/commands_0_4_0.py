"""The commands that wrote the folder 0.4.0. Each later release must go on opening those files.

They were run in tests/, with an untouched 0.4.0:

    OMP_NUM_THREADS=1 python -m released.commands_0_4_0 released/0.4.0

They follow those of 0.3.0, and add what is new: the default network with seeded weights, events,
and a sweep that tunes.
"""

import importlib
import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from nlnet import Predictor
from released.commands import PLACE, STATEFUL, losses
from released.commands_0_3_0 import (
    BLOCK,
    CLASSES,
    MACHINE,
    PEOPLE,
    PLUGIN,
    RECIPE,
    STOP_AFTER,
    TINY,
    draw,
    folder_data,
    pack,
    preparing,
    run,
    table_of,
    write_video,
)
from transformers_models import MEAN, seeded

RUNS = ["finished", "xclip", "fine_tuned", "on_prepared", "events"]
TWINS = {"stopped": "finished", "xclip_stopped": "xclip"}
VIDEO, RECORDING = "videos/left/ann_left.mp4", "recordings/ann.mp4"
LENGTH = 12  # frames of a video, and of each stretch of a recording


def training(place, name):
    """The command of the stored run `name`."""
    videos = folder_data(place / "videos")
    xclip = [
        *(f"model.pretrained={place / 'weights/model.safetensors'}", BLOCK, "recipe.crop=32"),
        *("recipe.frames=8", "recipe.stride=1", "recipe.batch_size=4", "recipe.epochs=3"),
        *("recipe.optimiser=sgd", "recipe.lr=0.001"),
    ]
    start = ["model=checkpoint", f"model.pretrained={place / 'finished'}"]
    recordings = ["data=list", f"data.root={place / 'recordings'}", "data.list=labels.csv"]
    options = {
        "finished": [*videos, *TINY, *STATEFUL, BLOCK],
        "xclip": [*videos, *xclip],
        "fine_tuned": [*videos, *start, *RECIPE],
        "on_prepared": [*folder_data(place / "prepared"), *TINY],
        "events": [*recordings, "data.background=still", *TINY, "recipe.sampling=uniform"],
        "plugin": [*videos, *TINY, "plugins=[pinned_lab]", "model.nl=pinned"],
    }
    return ["train", *options[TWINS.get(name, name)], *MACHINE, f"run_dir={place / name}"]


def sweep(place, seeds):
    options = ["data=folder", f"data.root={place / 'videos'}", "data.folds=2", *TINY, *MACHINE]
    rows = ["model.nl=none,embedded_gaussian", f"seed={seeds}", "--tune", "recipe.momentum=0,0.9"]
    return ["train", "-m", *options, *rows, f"run_dir={place / 'sweep'}"]


def write_data():
    for seed, (person, label) in enumerate(itertools.product(PEOPLE, CLASSES)):
        write_video(PLACE / f"videos/{label}/{person}_{label}.mp4", draw(seed, label, LENGTH))

    rows = ["path,start,end,label,person"]
    for seed, person in enumerate(PEOPLE[:4], 100):
        left, right = (draw(seed, label, LENGTH) for label in CLASSES)
        still = np.repeat(left[:1], LENGTH, axis=0)
        write_video(PLACE / f"recordings/{person}.mp4", np.concatenate([left, still, right, still]))
        rows += [f"{person}.mp4,0,0.4,left,{person}", f"{person}.mp4,0.8,1.2,right,{person}"]
    (PLACE / "recordings/labels.csv").write_text("\n".join(rows) + "\n")


def write_xclip(folder):
    folder.mkdir()
    model = seeded("xclip")
    state = {key: value for key, value in model.state_dict().items() if "vision_model." in key}
    save_file(state, folder / "model.safetensors")
    model.config.to_json_file(folder / "config.json", use_diff=False)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN}))


def scores(place, model):
    """From the file to the probabilities, so that the stored clip and views count too."""
    return Predictor(place / model).scores(place / VIDEO).tolist()


def events(place):
    return [list(event) for event in Predictor(place / "events").events(place / RECORDING)]


def write(target):
    PLACE.mkdir()
    os.chdir(PLACE)
    os.environ["XDG_CACHE_HOME"] = str(PLACE / "cache")

    write_data()
    write_xclip(PLACE / "weights")
    (PLACE / "pinned_lab.py").write_text(PLUGIN)

    run(*preparing(PLACE))
    for name in [*RUNS, "plugin"]:
        run(*training(PLACE, name))
    for name in TWINS:
        run(*training(PLACE, name), stop_after=STOP_AFTER)
    run("evaluate", "finished", "run_dir=evaluation", *MACHINE[:3])
    run("export", "xclip", "--out", "shared.safetensors")
    run(*sweep(PLACE, "0"))

    (missing,) = map(str, Path().glob("sweep/model.nl=embedded_gaussian/*/fold1/seed0"))
    values = {"complete sweep": table_of("sweep"), "missing job": missing}
    values["losses"] = {name: losses(Path(name)) for name in [*RUNS, missing]}
    shutil.rmtree(missing)
    values["tables"] = {name: table_of(name) for name in [*RUNS, "plugin", "evaluation", "sweep"]}

    sys.path.insert(0, str(PLACE))
    importlib.import_module("pinned_lab")
    models = [*RUNS, *TWINS, "plugin", "shared.safetensors"]
    values["scores"] = {name: scores(PLACE, name) for name in models}
    values["events"] = events(PLACE)

    derived = ["*.png", "log.txt", "table.*", "classes.csv", "figures", "cache", "__pycache__"]
    shutil.copytree(PLACE, target, ignore=shutil.ignore_patterns(*derived))
    pack(target)
    (target / "values.json").write_text(json.dumps(values, indent=1) + "\n")


if __name__ == "__main__":
    import nlnet.training.train  # noqa: F401  Each command's process then starts with it loaded.

    write(Path(sys.argv[1]).absolute())
