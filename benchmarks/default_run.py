"""The default run on a folder of videos, from an empty cache, beside a plain script.

    python benchmarks/default_run.py videos/

The plain script is what a user of transformers would write, with that library's defaults: its
processor and its X-CLIP on 8 frames of each video, and scikit-learn's logistic regression. It
takes long, so it gets every fourth video, and its time for those is counted four times.
Each is a new process. Run it twice if the weights have yet to be downloaded.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL, EVERY = "microsoft/xclip-base-patch32", 4


def plain_script(folder: Path) -> None:
    """Prints the seconds that it spent on the videos."""
    import av
    import numpy as np
    import torch
    from sklearn.linear_model import LogisticRegression
    from transformers import AutoImageProcessor, XCLIPModel

    processor, model = AutoImageProcessor.from_pretrained(MODEL), XCLIPModel.from_pretrained(MODEL)
    began, paths, features = time.perf_counter(), sorted(folder.glob("*/*"))[::EVERY], []
    for path in paths:
        with av.open(path) as file:
            frames = list(file.decode(video=0))
        chosen = np.linspace(0, len(frames) - 1, 8).astype(int)
        clip = [frames[index].to_ndarray(format="rgb24") for index in chosen]
        with torch.no_grad():
            output = model.get_video_features(**processor([clip], return_tensors="pt"))
        features.append(output.pooler_output[0].numpy())
    LogisticRegression().fit(features, [path.parent.name for path in paths])
    print(time.perf_counter() - began)


def timed(*command: object, **environment: str) -> tuple[float, str]:
    began = time.perf_counter()
    arguments = [sys.executable, *map(str, command)]
    output = subprocess.check_output(arguments, env=os.environ | environment, encoding="utf-8")
    return time.perf_counter() - began, output


def main(folder: Path) -> None:
    from huggingface_hub.constants import HF_HOME

    train = Path(__file__).parents[1] / "train.py"
    with tempfile.TemporaryDirectory() as scratch:
        for name, seed in (("from an empty cache", 0), ("a further seed", 1)):
            options = ["data=folder", f"data.root={folder}", "model.nl=embedded_gaussian"]
            options += [f"seed={seed}", f"run_dir={scratch}/{seed}"]
            seconds, _ = timed(train, *options, XDG_CACHE_HOME=scratch, HF_HOME=HF_HOME)
            print(f"nlnet, {name}: {seconds:.0f} s", flush=True)
    seconds, output = timed(__file__, folder, "--plain")
    print(f"the plain script: {seconds + (EVERY - 1) * float(output.split()[-1]):.0f} s")


if __name__ == "__main__":
    (plain_script if "--plain" in sys.argv else main)(Path(sys.argv[1]).absolute())
