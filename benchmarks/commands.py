"""Seconds and peak memory of every command and Python entry point, each in a process of its own.

    python benchmarks/commands.py                    # 2 to 3 minutes on 2 cores
    python benchmarks/commands.py predict export     # only the rows that start so

Memory is that of a command's largest process. The networks' weights are random.
"""

import argparse
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NLNET = "from nlnet.cli.main import main; main()"
TINY = "data=folder data.root=tiny model=tiny recipe=builtin recipe.epochs=2"
QUIET = "trainer.enable_progress_bar=false"
FOLDER = "data=folder data.root="
# A row is its name, its input, and a command line or a Python program. Later ones use `run`.
ROWS = [
    ("import torch", "the floor of most rows", "import torch"),
    ("a misspelt option", "", "nlnet train model.nl_kind=gaussian"),
    ("train", "tiny, 60 tiny clips", f"nlnet train {TINY} {QUIET} model.nl=gaussian run_dir=run"),
    ("sweep", "4 such jobs", f"nlnet train -m {TINY} {QUIET} model.nl=none,gaussian seed=0,1"),
    ("table", "that sweep", "nlnet table runs"),
    ("evaluate", "tiny, 12 tiny clips", f"nlnet evaluate run {QUIET} run_dir=a"),
    ("evaluate", "R18, 3 at 720p", f"nlnet evaluate r18.ckpt {FOLDER}720p {QUIET} run_dir=b"),
    ("prepare", "3 at 720p", "nlnet prepare 720p prepared"),
    ("check-data", "800 tiny clips, 400 classes", f"nlnet check-data {FOLDER}classes"),
    ("check-data", "3 at 720p", f"nlnet check-data {FOLDER}720p data.score_on=train"),
    ("predict", "tiny, 1 tiny clip", "nlnet predict run tiny/0/0.mp4"),
    ("predict", "tiny, 800 tiny clips", "nlnet predict run classes --csv"),
    ("predict", "R50, 1 at 720p", "nlnet predict r50.ckpt 720p/0/0.mp4"),
    ("predict", "R50 shared, 1 at 720p", "nlnet predict r50.safetensors 720p/0/0.mp4"),
    ("predict", "R18, 300 JPEG frames", "nlnet predict r18.ckpt frames"),
    ("predict", "R18, 10 minutes", "nlnet predict r18.ckpt long.mp4"),
    ("predict --every 10", "R18, 10 minutes", "nlnet predict r18.ckpt long.mp4 --every 10"),
    ("features", "tiny, 800 tiny clips", "nlnet features run classes --out a.npz"),
    ("features", "R50, 3 at 720p", "nlnet features r50.ckpt 720p --out b.npz"),
    ("attention", "tiny, 1 tiny clip", "nlnet attention run tiny/0/0.mp4 --out a.png"),
    ("attention", "R50, 1 at 720p", "nlnet attention r50.ckpt 720p/0/0.mp4 --out b.png"),
    ("explain", "tiny, 12 tiny clips", "nlnet explain run"),
    ("explain", "R18, 3 at 720p", f"nlnet explain r18.ckpt {FOLDER}720p"),
    ("export", "R50 as safetensors", "nlnet export r50.ckpt --out a.safetensors"),
    ("export", "tiny as ONNX", "nlnet export run --out a.onnx"),
    ("export", "R50 as ONNX", "nlnet export r50.ckpt --out b.onnx"),
    ("summary", "R101's options", "nlnet summary data=kinetics400 model=i3d_r101 model.nl_at=10"),
    ("summary", "R50 shared", "nlnet summary r50.safetensors"),
    ("import", "MMAction2's I3D R50", "nlnet import --from mmaction2 peer.pth imported.ckpt"),
    ("load_model", "tiny", "import nlnet; nlnet.load_model('run')"),
    ("load_model", "R50", "import nlnet; nlnet.load_model('r50.ckpt')"),
    (
        "Predictor",
        "R18, 20 clips in memory",
        "import nlnet; p = nlnet.Predictor('r18.ckpt'); x = nlnet.read_frames('frames', range(16))"
        "\nfor _ in range(20): p.scores(x)",
    ),
]
LEGEND = """tiny is a narrow ResNet-10 on 8×32×32. R18 is a C2D with one block, on 8×112×112.
R50 is an I3D with five blocks, 400 classes, three views of 8×224×224 and its optimiser's state.
A tiny clip is 8 frames of 32×32, a 720p video lasts 10 s, and the others are 340×256."""


def make_videos() -> None:
    import av
    import numpy as np
    from loader_videos import repeat_video, write_video

    rng = np.random.default_rng(0)
    for root, classes, videos in (("tiny", 3, 20), ("classes", 400, 2)):
        for number in range(classes * videos):
            path = Path(root, str(number // videos), f"{number}.mp4")
            path.parent.mkdir(parents=True, exist_ok=True)
            with av.open(path, "w") as container:
                stream = container.add_stream("mpeg4", 30, width=32, height=32)
                for pixels in rng.integers(256, size=(8, 32, 32, 3), dtype=np.uint8):
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
                container.mux(stream.encode())

    second = write_video(Path("second.mp4"), 30, 720, 1280)
    for number in range(3):  # of different lengths, or they would be copies of each other
        Path("720p", str(number)).mkdir(parents=True)
        repeat_video(second, Path("720p", str(number), f"{number}.mp4"), 10 + number)
    repeat_video(write_video(Path("short.mp4"), 60, 256, 340), Path("long.mp4"), 300)
    Path("frames").mkdir()
    with av.open("long.mp4") as container:
        for number, frame in zip(range(300), container.decode(video=0), strict=False):
            frame.to_image().save(f"frames/{number:04}.jpg")


def make_checkpoints() -> None:
    import torch

    from nlnet import build_model
    from nlnet.preprocessing import Preprocessing
    from nlnet.weights.checkpoint import Checkpoint
    from nlnet.weights.peers import mmaction2
    from nlnet.weights.peers.matching import Layout

    torch.manual_seed(0)
    for name, size, views, network in (
        ("r18", 112, 1, {"arch": "c2d", "depth": 18, "num_classes": 3}),
        ("r50", 224, 3, {"arch": "i3d", "depth": 50, "num_classes": 400, "nl_at": "5"}),
    ):
        model = build_model(nl="embedded_gaussian", **network)
        stored = Checkpoint(
            spec=model.spec,
            preprocessing=Preprocessing(
                frames=8, stride=8, fps=30, test_size=size, test_clips=views, test_crops=1
            ),
            class_names=[str(number) for number in range(model.spec.num_classes)],
            state_dict=model.state_dict(),
        )
        momentum = [torch.randn_like(parameter) for parameter in model.parameters()]
        torch.save(stored.to_dict() | {"optimizer_states": [momentum]}, f"{name}.ckpt")
        stored.share(Path(f"{name}.safetensors"))
    theirs, state = Layout(layers=mmaction2._LAYERS).name, stored.state_dict
    state = {theirs(key): value for key, value in state.items() if "non_local" not in key}
    torch.save({"state_dict": state}, "peer.pth")


def measure(command: str) -> tuple[float, float, float, str]:
    """Seconds, CPU seconds, MB, and the last line printed if it failed."""
    is_python = not command.startswith("nlnet ")
    arguments = [command] if is_python else [NLNET, *shlex.split(command)[1:]]
    with open("output.txt", "w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-c", *arguments], stdout=output, stderr=output)
        _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        fault = output.read().strip().rpartition("\n")[2] if status else ""
    megabytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return seconds, used.ru_utime + used.ru_stime, megabytes, fault


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="default: all")
    names = parser.parse_args().names
    names += ["train", *["sweep"] * ("table" in names)] if names else [""]  # which make inputs

    failures = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # A child's peak counts its parent's memory, so this process never loads torch.
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            for making in [pool.apply_async(make) for make in (make_videos, make_checkpoints)]:
                making.get()
        print(f"{os.cpu_count()} cores.\n{LEGEND}\n")
        print(f"| {'command':18} | {'input':27} | seconds | CPU seconds | peak MB |")
        print(f"|{'-' * 20}|{'-' * 29}|--------:|------------:|--------:|")
        for name, given, command in ROWS:
            if not name.startswith(tuple(names)):
                continue
            seconds, cpu, megabytes, fault = measure(command)
            cells = f"{seconds:7.1f} | {cpu:11.1f} | {megabytes:7,.0f}"
            if ("There is no option" not in fault) if "misspelt" in name else fault:
                failures.append(f"{command}: {fault}")
                cells = f"{'failed':>7} | {'':11} | {'':7}"
            print(f"| {name:18} | {given:27} | {cells} |", flush=True)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
