"""The share of training that `model=tiny` spends loading small clips, on one core.

    python benchmarks/small_clips.py data.root=miracl/ data.list=miracl/labels.csv

It trains the same run with no cache, an empty one and a filled one. It loads in the training
process so that all of the loader's time shows as waiting. Other options are passed on to training.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import print_table

OPTIONS = [
    *("data=list", "model=tiny", "recipe=builtin", "recipe.sampling=uniform", "recipe.epochs=12"),
    *("recipe.short_side=[32,40]", "recipe.batch_size=16", "recipe.clips_per_device=16"),
    *("data.workers=0", "trainer.accelerator=cpu", "trainer.log_every_n_steps=10"),
]


def measure(folder: Path, environment: dict[str, str]) -> list[str]:
    command = [sys.executable, Path(__file__).parents[1] / "train.py", *OPTIONS, *sys.argv[1:]]
    began = time.perf_counter()
    subprocess.run(
        [*command, f"run_dir={folder}"],
        env=os.environ | environment | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    seconds = time.perf_counter() - began
    training = json.loads((folder / "result.json").read_text())["training"]
    with (folder / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["data_wait_share"]]
    last = [float(row["data_wait_share"]) for row in rows if row["epoch"] == rows[-1]["epoch"]]
    shares = training["data_wait_share"], sum(last) / len(last)
    return [f"{seconds:.1f}", f"{training['seconds']:.1f}", *(f"{share:.0%}" for share in shares)]


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        cache = {"XDG_CACHE_HOME": str(Path(scratch, "cache"))}
        rows = [
            ["decoded every time", *measure(Path(scratch, "a"), cache | {"NLNET_CACHE_GB": "0"})],
            ["decoded once", *measure(Path(scratch, "b"), cache)],
            ["found in the cache", *measure(Path(scratch, "c"), cache)],
        ]
    header = ["videos", "command, s", "training, s", "loading", "loading in the last epoch"]
    print_table("A run of model=tiny on one core", header, rows)


if __name__ == "__main__":
    main()
