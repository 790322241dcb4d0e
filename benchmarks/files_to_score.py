"""An epoch and its test, as whole processes: `nlnet train` beside pytorchvideo under Lightning.

    python benchmarks/files_to_score.py [--videos FOLDER] [--device cuda] [--parts defaults]

defaults   each side as it comes
bf16       both train in bfloat16, and the peer is tuned and scores in nlnet's precision
float32    both in float32, and the peer as it comes
tuned      both in float32, and the peer is tuned
prepared   each side as it comes, but nlnet reads the copy that `nlnet prepare` wrote

Both train a ResNet-50 from random weights, save a checkpoint and score the same videos. A tuned
peer gets the settings that the `nlnet` command makes for itself. No ratio is printed unless both
sides did the same work.

Training and test videos are about 12 to 1, as in Kinetics-400. Of UCF101, only groups 8 and above
are used. "processor" is the time of all threads and workers, and "exit" is all that follows the
last test video. Memory is the main process's resident memory plus its workers' private pages.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, count, pairwise, zip_longest
from pathlib import Path
from typing import Any

import av
import psutil
import torch
from loader_videos import write_video
from measuring import _processor, import_peer, print_table, times
from torch.utils.flop_counter import FlopCounterMode

HERE = Path(__file__).resolve().parent
PARTS = ("defaults", "bf16", "float32", "tuned", "prepared")
NLNET = [sys.executable, "-c", "from nlnet.cli.main import main; main()"]
TUNING = {"THP_MEM_ALLOC_ENABLE": "1", "OMP_WAIT_POLICY": "PASSIVE"}
RECIPE = {"frames": 8, "stride": 8, "fps": 30, "crop": 224, "short_side": [256, 320]}
RECIPE |= {"test_size": 256, "test_crops": 3}
# Training and test videos, about 12 to 1 as in Kinetics-400.
SIZES = {"cpu": (32, 3), "cuda": (384, 32)}
CLASSES = 10
PHASES = ("start-up", "training", "test", "exit")
PRECISIONS = {"float32": "32-true", "bfloat16": "bf16-mixed"}


@dataclass
class Run:
    name: str
    root: Path
    seconds: list[float]  # of each phase
    processor_seconds: float  # of all its threads and workers
    bytes: int
    precision: dict[str, str]  # of training and test
    work: dict[str, int]


def choose_videos(source: Path, root: Path, train: int, test: int) -> None:
    """Copy the first videos of each class to train/, and the last to test/."""

    def is_usable(path: Path) -> bool:  # UCF101's groups 1 to 7 are its test split
        return path.suffix in (".mp4", ".avi") and not re.search(r"_g0[1-7]_c\d\d$", path.stem)

    classes = [sorted(filter(is_usable, each.iterdir())) for each in sorted(source.glob("*/"))]
    classes = list(filter(None, classes))[: min(CLASSES, train)]
    first = list(filter(None, chain(*zip_longest(*classes))))[:train]
    last = list(filter(None, chain(*zip_longest(*map(reversed, classes)))))[:test]
    if len({*first, *last}) < train + test:
        sys.exit(f"The class folders in {source} hold too few .mp4 or .avi files. Lower --size.")
    for split, paths in {"train": first, "test": last}.items():
        for path in paths:
            (folder := root / split / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / path.name)


def make_videos(root: Path, train: int, test: int) -> None:
    """Kinetics' size and length. Each file has its own title, or nlnet would refuse the copies."""
    source = write_video(root.parent / "source.mp4", 300, 256, 340)
    for number in range(train + test):
        folder = root / ("train" if number < train else "test") / f"class{number % 2}"
        folder.mkdir(parents=True, exist_ok=True)
        with av.open(source) as old, av.open(folder / f"{number:06}.mp4", "w") as new:
            new.metadata["title"] = str(number)
            stream = new.add_stream_from_template(old.streams.video[0])
            for packet in old.demux():
                if packet.size:
                    packet.stream = stream
                    new.mux(packet)


def launch(command: list[str], folder: Path, *, tuned: bool = False) -> tuple[float, float, int]:
    """Run a process in an empty folder, with no cache: its start, its end and its peak memory."""
    environment = {key: value for key, value in os.environ.items() if key not in TUNING}
    environment |= TUNING if tuned else {}
    paths = [str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment |= {"PYTHONPATH": os.pathsep.join(paths), "XDG_CACHE_HOME": str(folder)}
    with (folder / "log.txt").open("w") as log:
        start = time.time()
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        peak = peak_memory(process)
        end = time.time()
    if process.returncode:
        sys.exit(f"{(folder / 'log.txt').read_text()}\nThis failed: {' '.join(command)}")
    return start, end, peak


def peak_memory(process: psutil.Popen) -> int:
    """Wait for a process. Its workers add only their private pages, so that none counts twice."""
    peak = workers = 0
    for tick in count():
        with suppress(psutil.Error):  # it has just ended
            if tick % 40 == 0:  # seldom, since this walks through their pages
                workers = sum(c.memory_full_info().uss for c in process.children(recursive=True))
            peak = max(peak, process.memory_info().rss + workers)
        if process.poll() is not None:
            break
        time.sleep(0.05)
    return peak


def measure(name: str, root: Path, folder: Path, command: list[str], *, tuned: bool = False) -> Run:
    before = os.times()
    start, end, peak = launch(command, folder, tuned=tuned)
    busy = sum(os.times()[2:4]) - sum(before[2:4])  # our children's user and system time
    notes = json.loads((folder / "notes.json").read_text())
    seconds = [later - earlier for earlier, later in pairwise([start, *notes["times"], end])]
    print(f"{name}: {end - start:.1f} s", flush=True)
    return Run(name, root, seconds, busy, peak, notes["precision"], notes["work"])


def run_nlnet(given: Any, root: Path, precision: str | None = None) -> Run:
    folder = Path(tempfile.mkdtemp(dir=root.parent))
    options = [
        *("data=folder", f"data.root='{root}'", "data.holdout=0", f"data.workers={given.workers}"),
        *(f"model={given.arch}_r50", "model.pretrained=null", "run_dir=run"),
        *("recipe=kinetics_8x8", "recipe.geometry=slowfast", "recipe.flip=true"),
        *("recipe.steps=null", "recipe.epochs=1", "recipe.precise_bn_batches=0"),
        *(f"recipe.{key}={value}" for key, value in given.recipe.items()),
        f"recipe.clips_per_device={given.batch}",
        f"trainer.accelerator={given.device}",
        *([f"trainer.precision={precision}"] if precision else []),
        "+callbacks.clock={_target_:files_to_score_clock.Clock,head:model.head,out:notes.json}",
    ]
    name = ", ".join(filter(None, ["nlnet", precision, root.name == "prepared" and root.name]))
    run = measure(name, root, folder, [*NLNET, "train", *options])
    result = json.loads((folder / "run/result.json").read_text())
    run.work["multiply-adds a clip"] = result["multiply_adds"]
    # Equal views of a short or square video reach the head once, but all count in the score.
    (key,) = (key for key in run.work if key.startswith("test views"))
    views = result["videos_scored"] * result["protocol"]["test_clips"]
    views *= result["protocol"]["test_crops"]
    if run.work[key] < views:
        print(f"Only {run.work[key]} of its {views} test views differ, and it ran each once.")
        run.work[key] = views
    return run


def run_peer(given: Any, root: Path, like: Run | None = None) -> Run:
    """As it comes, or tuned and with the precision of the run `like`."""
    folder, tuned = Path(tempfile.mkdtemp(dir=root.parent)), like is not None
    classes = sorted(path.name for path in (root / "train").iterdir())
    settings = given.recipe | {key: getattr(given, key) for key in ("arch", "device", "workers")}
    settings |= {"root": str(root), "classes": classes, "notes": "notes.json"}
    precision = [PRECISIONS[each] for each in like.precision.values()] if like else ["32-true"] * 2
    settings |= {"precision": precision, "tune_gpu": tuned and given.device == "cuda"}
    command = [sys.executable, str(HERE / "files_to_score_peer.py"), json.dumps(settings)]
    name = f"pytorchvideo, tuned, {precision[0]}" if tuned else "pytorchvideo"
    run = measure(name, root, folder, command, tuned=tuned)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        clip = torch.empty(1, 3, RECIPE["frames"], RECIPE["crop"], RECIPE["crop"])
        given.peer.network(given.arch, len(classes))(clip)
    run.work["multiply-adds a clip"] = counter.get_total_flops() // 2
    return run


def prepare(root: Path) -> Path:
    out, folder = root.with_name("prepared"), Path(tempfile.mkdtemp(dir=root.parent))
    start, end, _ = launch([*NLNET, "prepare", str(root), str(out)], folder)
    print(f"nlnet prepare: {end - start:.1f} s, which is spent once and is in no row", flush=True)
    return out


def compare(given: Any, root: Path) -> dict[str, tuple[Run, Run]]:
    peer, ours = cache(partial(run_peer, given, root)), cache(partial(run_nlnet, given))

    def ours_in(dtype: str) -> Run:
        """nlnet's default run serves again where it has this precision."""
        is_default = "defaults" in given.parts and ours(root).precision["training"] == dtype
        return ours(root) if is_default else ours(root, PRECISIONS[dtype])

    def both_in(dtype: str) -> tuple[Run, Run]:
        return run_peer(given, root, like=ours_in(dtype)), ours_in(dtype)

    parts = {
        "defaults": lambda: (peer(), ours(root)),
        "bf16": lambda: both_in("bfloat16"),
        "float32": lambda: (peer(), ours_in("float32")),
        "tuned": lambda: both_in("float32"),
        "prepared": lambda: (peer(), ours(prepare(root))),
    }
    pairs = {}
    for part in given.parts:
        old, new = pairs[part] = parts[part]()
        assert old.work == new.work, f"The work differs:\n{old}\n{new}"
    return pairs


def report(pairs: dict[str, tuple[Run, Run]]) -> None:
    runs = {run.name: run for run in chain(*zip(*pairs.values(), strict=True))}
    work = "; ".join(f"{key}: {value:,}" for key, value in runs[min(runs)].work.items())
    print(f"\nThe same in every run: {work}.")
    rows = []
    for run in runs.values():
        seconds = [f"{each:.1f}" for each in (*run.seconds, sum(run.seconds))]
        seconds.append(f"{run.processor_seconds:.1f}")
        rows.append([run.name, *run.precision.values(), *seconds, f"{run.bytes / 1e6:,.0f}"])
    print_table(
        "Seconds of each process, and the peak resident memory of it and its workers.",
        ["run", "trains in", "scores in", *PHASES, "whole", "processor", "MB"],
        rows,
    )
    rows = []
    for part, (old, new) in pairs.items():
        same = [old.precision == new.precision, old.root == new.root, "tuned" in old.name]
        speeds = [times(old.seconds[phase], new.seconds[phase]) for phase in (1, 2)]
        speeds += [times(sum(old.seconds), sum(new.seconds)), times(old.bytes, new.bytes)]
        rows.append([part, *("yes" if each else "no" for each in same), *speeds])
    print_table(
        "nlnet's speed beside pytorchvideo.",
        [
            "part",
            "same precision",
            "same files",
            "peer tuned",
            *PHASES[1:3],
            "whole",
            "less memory",
        ],
        rows,
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    parser.add_argument("--videos", type=Path, help="a folder of class folders; else generated")
    parser.add_argument("--device", choices=SIZES, default=device)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--arch", choices=("c2d", "i3d"), default="c2d")
    parser.add_argument("--size", type=int, nargs=2, metavar=("TRAIN", "TEST"), help="videos")
    parser.add_argument("--batch", type=int, default=8, help="clips a step")
    parser.add_argument("--test-clips", type=int, default=10, help="each gives three crops")
    parser.add_argument("--workers", type=int, default=min(cores, 16))
    given = parser.parse_args()
    train, test = given.size or SIZES[given.device]
    # Each of pytorchvideo's workers makes batches of its own share, and would end on a short one.
    whole = given.batch * max(given.workers, 1)
    given.size = -(-train // whole) * whole, test
    given.recipe = RECIPE | {"batch_size": given.batch, "test_clips": given.test_clips}
    return given


def main() -> None:
    given = parse_arguments()
    given.peer = import_peer("files_to_score_peer")  # which also warms the disk's cache for both
    if given.peer is None:
        return
    name = torch.cuda.get_device_name() if given.device == "cuda" else _processor()
    print(f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}.")
    origin = f"from {given.videos}" if given.videos else "generated at 340×256, of 10 s each"
    sizes = "{} training and {} test videos".format(*given.size)
    print(f"{given.arch.upper()} R50; {sizes}, {origin}; {given.recipe}.\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "videos")
        if given.videos:
            choose_videos(given.videos, root, *given.size)
        else:
            make_videos(root, *given.size)
        report(compare(given, root))


if __name__ == "__main__":
    main()
