"""Try nlnet on this machine's GPU, and write a short report. It needs no network.

    python scripts/gpu_check.py [--videos videos/]

Each step has a process and a time limit of its own, so a crash or a hang costs only that step.
Time that a step leaves over goes to the next. On a slow machine, --slower 3 triples each limit.
Without a GPU the same steps run on the CPU, much smaller.

The most important steps come first. They train a small network and the default for a user's videos,
compare their predictions with the CPU's, stop and resume a run, and run the CUDA tests, a sweep and
the main benchmarks. The report is rewritten after each. If the variable OUT names a folder, the
report and the log go there too.

The targets, for I3D ResNet-50: five blocks add at most 15% to a step, which is 1.5 times as fast as
with plain blocks. With 16 cores and prepared videos, under 10% of a step waits for data.
"""

import argparse
import gc
import importlib
import io
import json
import multiprocessing
import os
import platform
import re
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from csv import DictReader
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

# Only the steps import torch and nlnet, so that the report outlives whatever those do.

ROOT = Path(__file__).resolve().parents[1]
COMPILING = "inductor or compiling"  # in the names of tests
TOLERANCE = 0.02  # of a probability: by default, cuDNN's float32 convolutions round to TF32
TAIL = 12  # lines of a failed step's output in the report
PRELOAD = ["nlnet.training.train"]  # imported once, for all steps


@dataclass
class Check:
    """Each public method is a step. It runs in a scratch folder, and returns what it found."""

    videos: Path | None

    def machine(self) -> str:
        import torch

        from nlnet.devices import cuda_problem

        if problem := cuda_problem():
            sys.exit(problem)
        names = ("nlnet", "torch", "pytorch-lightning", "av")
        found = f"Python {platform.python_version()}, "
        found += ", ".join(f"{name} {version(name)}" for name in names)
        if not has_gpu():
            return f"NO GPU, so every step runs small on the CPU. {found}"
        memory = gpu_gibibytes()
        cards = f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}, {memory:.0f} GiB"
        return (
            f"{cards}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}. {found}"
        )

    def data(self) -> str:
        from nlnet.data.builtin import generate

        if self.videos:
            return f"the videos in {self.videos}"
        sets = {"videos": (1024, 64, 128), "few": (128, 16, 16)}
        if not has_gpu():
            sets = dict.fromkeys(sets, (8, 4, 4))
        for folder, sizes in sets.items():
            generate(Path(folder), dict(zip(("train", "val", "test"), sizes, strict=True)))
        return f"{sum(sets['videos'])} generated videos"

    def train(self) -> str:
        nlnet("train", *self._options(), "model.nl=embedded_gaussian", "run_dir=whole")
        return trained("whole")

    def stop(self) -> str:
        """The same run, with SIGTERM after its first epoch."""

        def interrupt() -> None:
            while not Path("stopped/checkpoints/last.ckpt").exists():
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=interrupt, daemon=True).start()
        try:
            nlnet("train", *self._options(), "model.nl=embedded_gaussian", "run_dir=stopped")
        except SystemExit as stop:
            if stop.code == 128 + signal.SIGTERM:
                return "SIGTERM ended the run after its first checkpoint"
            raise
        sys.exit("The run did not stop.")

    def resume(self) -> str:
        require(Path("stopped/checkpoints/last.ckpt").exists(), "There is no stopped run.")
        nlnet("train", *self._options(), "model.nl=embedded_gaussian", "run_dir=stopped")
        resumed, whole = result_of("stopped"), result_of("whole")
        require(resumed["training"]["steps"] == whole["training"]["steps"], "The lengths differ.")
        return f"top-1 {resumed['video_top1']:.1f}%, and {whole['video_top1']:.1f}% unbroken"

    def evaluate(self) -> str:
        nlnet("evaluate", "whole", "run_dir=evaluation", workers())
        result = result_of("evaluation")
        return f"top-1 {result['video_top1']:.1f}% in float32 on {result['device']}"

    def predict(self) -> str:
        return beside_the_cpu("whole", self.videos or Path("videos"))

    def default(self) -> str:
        """The default for a user's videos. X-CLIP gets random weights, which need no download."""
        from safetensors.torch import save_file
        from transformers import XCLIPVisionConfig, XCLIPVisionModel

        config = XCLIPVisionConfig(num_hidden_layers=12 if has_gpu() else 1)
        Path("xclip").mkdir(exist_ok=True)
        config.to_json_file("xclip/config.json", use_diff=False)
        save_file(XCLIPVisionModel(config).state_dict(), "xclip/model.safetensors")
        videos = self.videos or Path("few")
        options = ["data=folder", f"data.root={videos}", "model.nl=embedded_gaussian", workers()]
        options += ["model.pretrained=xclip/model.safetensors"]
        if has_gpu():
            options += ["recipe.epochs=6"]
        else:
            options += ["recipe.epochs=1", "recipe.crop=64", "recipe.batch_size=4"]
        nlnet("train", *options, "run_dir=default")
        return f"with random weights, {trained('default')}; {beside_the_cpu('default', videos)}"

    def attention(self) -> str:
        video = scored_files("whole", self.videos or Path("videos"))[0]
        nlnet("attention", "whole", video, "--out=attention.png")
        return f"a picture of {Path('attention.png').stat().st_size // 1000} kB"

    def sweep(self) -> str:
        Path("configs/sweep").mkdir(parents=True)
        rows = {"baseline": ["model.nl=none"], "block": ["model.nl=dot_product"]}
        Path("configs/sweep/pair.yaml").write_text(json.dumps({"title": "A pair", "rows": rows}))
        options = [*self._options(), "recipe.epochs=1", "seed=0", "run_dir=sweep"]
        nlnet("sweep", "pair", "--config-dir=configs", "--jobs=2", *options)
        devices = [result_of(f"sweep/{row}/seed0")["device"] for row in rows]
        return f"two jobs at once, on {' and '.join(devices)}"

    def tests(self) -> str:
        return run_tests(f"not ({COMPILING})", "tests.log")

    def compiler(self) -> str:
        """The tests of torch.compile, which are slow, and need a C compiler."""
        return run_tests(COMPILING, "compiler.log")

    def block(self) -> str:
        tiny = dict.fromkeys(("res3", "res4"), (1, 8, 1, 4, 4))
        return benchmark("block", ["plain"], STAGES=tiny, FRAMES=(1, 4))

    def network(self) -> str:
        """The speed beside plain blocks, and what five blocks add."""
        return benchmark("network", ["blocks"], WIDTH=2, SIZE=32)

    def prepare(self) -> str:
        originals = self.videos or Path("originals")
        if not self.videos:
            count, shape = (32, (300, 256, 340)) if has_gpu() else (6, (12, 32, 44))
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda n: write_pan(originals / f"{n}.mp4", n, *shape), range(count)))
        nlnet("prepare", str(originals), "prepared")
        return (
            "your videos" if self.videos else "generated videos: {} frames of {}×{}".format(*shape)
        )

    def waiting(self) -> str:
        """NL I3D R50 on the prepared files. Links make one long epoch of them, as on Kinetics."""
        from nlnet.training.processes.children import usable_cores

        files = [path for path in sorted(Path("prepared").rglob("[!.]*")) if is_video(path)]
        require(bool(files), "There are no prepared videos.")
        for number in range(2048 if has_gpu() else 24):
            source = number % len(files)
            link = Path("many", f"class{source % 2}", f"{number}{files[source].suffix}")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(files[source])
        options = ["data=folder", "data.root=many", "data.group=none", "model.nl=embedded_gaussian"]
        options += [
            "trainer.limit_val_batches=0",
            "trainer.limit_test_batches=1",
            "run_dir=waiting",
        ]
        if has_gpu():
            options += ["model=i3d_r50", "model.pretrained=null", "model.nl_at=5"]
            options += ["recipe=kinetics_32x2", "recipe.batch_size=8", "recipe.lr=0.0001"]
            options += ["recipe.precise_bn_batches=0", "trainer.max_steps=150"]
            if gpu_gibibytes() < 20:
                options += ["recipe.clips_per_device=2"]
        else:
            options += ["model=tiny", "model.width=4", "recipe=builtin", "recipe.batch_size=2"]
            options += ["trainer.max_steps=4", "trainer.log_every_n_steps=1", workers()]
        nlnet("train", *options)
        with open("waiting/metrics.csv", encoding="utf-8", newline="") as file:
            shares = [float(row["data_wait_share"]) for row in DictReader(file) if row["lr"]]
        # Early on, the workers start and fill their queues while cuDNN times its kernels.
        share, result = statistics.mean(shares[len(shares) // 2 :]), result_of("waiting")
        return (
            f"{share:.0%} of a step waits for data (target: under 10% with 16 cores), with "
            f"{usable_cores()} cores in {result['options']['trainer']['precision']}"
        )

    def _options(self) -> list[str]:
        options = ["data=folder", f"data.root={self.videos or 'videos'}", workers()]
        options += ["model=tiny", "recipe=builtin"]  # which need no download
        if has_gpu():
            return [*options, "recipe.epochs=6"]
        return [*options, "model.width=4", "recipe.batch_size=4"]


# The seconds that each is sure to get. With the start of Python, all end within ten minutes.
STEPS = {
    Check.machine: 40,  # which waits for the import of torch and Lightning
    Check.data: 10,
    Check.train: 25,
    Check.predict: 10,
    Check.default: 40,
    Check.evaluate: 10,
    Check.stop: 15,
    Check.resume: 15,
    Check.tests: 130,
    Check.attention: 10,
    Check.sweep: 30,
    Check.network: 50,
    Check.prepare: 15,
    Check.waiting: 50,
    Check.block: 20,
    Check.compiler: 80,
}


def has_gpu() -> bool:
    from nlnet.devices import can_use_cuda

    return can_use_cuda()


def gpu_gibibytes() -> float:
    import torch

    return torch.cuda.get_device_properties(0).total_memory / 2**30


def workers() -> str:
    return f"data.workers={4 if has_gpu() else 0}"


def nlnet(*arguments: str) -> None:
    from nlnet.cli.main import main

    main(list(arguments))


def result_of(folder: str) -> dict:
    result = json.loads(Path(folder, "result.json").read_text())
    require(result["device"] != "cpu" or not has_gpu(), f"{folder} did not use the GPU.")
    return result


def trained(folder: str) -> str:
    result = result_of(folder)
    speed = result["training"]["clips_per_second"]
    where = f"{result['device']} in {result['options']['trainer']['precision']}"
    return f"top-1 {result['video_top1']:.1f}% on {where}, {speed:.0f} clips/s"


def scored_files(run: str, videos: Path) -> list[str]:
    with open(Path(run, "predictions.csv"), encoding="utf-8", newline="") as file:
        return [str(videos / row["video"]) for row in DictReader(file)]


def beside_the_cpu(run: str, videos: Path) -> str:
    def probabilities(*options: str) -> list[float]:
        with redirect_stdout(io.StringIO()) as printed:
            nlnet("predict", run, *scored_files(run, videos)[:4], "--json", "--top=1", *options)
        return [video["top"][0]["probability"] for video in json.loads(printed.getvalue())]

    pairs = zip(probabilities(), probabilities("--device=cpu"), strict=True)
    difference = max(abs(found - expected) for found, expected in pairs)
    require(difference < TOLERANCE, f"A probability is {difference:.3f} off the CPU's.")
    return f"probabilities within {difference:.1e} of the CPU's"


def run_tests(names: str, log: str) -> str:
    """Of those that may skip, in the files that name CUDA, the ones that fit pytest's -k."""
    import pytest

    names_cuda = re.compile(r'cuda|needs_gpu|"device", devices').search
    files = [f for f in sorted(ROOT.glob("tests/**/test_*.py")) if names_cuda(f.read_text("utf-8"))]
    options = ["-q", "-rf", "--tb=short", "-m", "skipif", "-p", "no:cacheprovider"]
    if not has_gpu():  # `make test` runs the others on a fake one
        names = f"test_hardware and ({names})"
    elif find_spec("xdist"):
        # Each process takes a share of the GPU's memory, and so does each that it starts.
        options += [
            "--numprocesses=auto",
            f"--maxprocesses={min(round(gpu_gibibytes() / 4) or 1, 12)}",
        ]
        options += ["--dist=worksteal"]
    status = pytest.main(
        [*options, "-k", names, "--continue-on-collection-errors", *map(str, files)]
    )
    require(status == 0, "Some tests failed.")
    sys.stdout.flush()
    return Path(log).read_text("utf-8", errors="replace").strip().splitlines()[-1]


def require(condition: bool, complaint: str) -> None:
    if not condition:
        sys.exit(complaint)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in (".mp4", ".avi", ".mkv", ".mov", ".webm")


def write_pan(path: Path, seed: int, frames: int, height: int, width: int) -> None:
    """A grainy pan over a random texture, at 1 Mbit/s as a scaled copy of Kinetics might be."""
    import av
    import numpy as np

    rng = np.random.default_rng(seed)
    scene = rng.integers(240, size=(height // 4, (width + frames) // 4 + 1, 3), dtype=np.uint8)
    scene = scene.repeat(4, 0).repeat(4, 1)
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 30, {"preset": "veryfast"})
        stream.height, stream.width, stream.bit_rate = height, width, 1_000_000
        for left in range(frames):
            grain = rng.integers(16, size=(height, width, 1), dtype=np.uint8)
            file.mux(
                stream.encode(av.VideoFrame.from_ndarray(scene[:, left : left + width] + grain))
            )
        file.mux(stream.encode())


def benchmark(name: str, parts: list[str], **tiny: object) -> str:
    """Run benchmarks/`name`.py. Without a GPU, `tiny` replaces its sizes."""
    from nlnet.errors import is_gpu_full
    from nlnet.training.gpu import fast_kernels

    sys.path.insert(0, str(ROOT / "benchmarks"))
    sys.argv = [name, "--rounds=2" if has_gpu() else "--rounds=0", "--parts", *parts]
    script = importlib.import_module(name)
    if not has_gpu():
        mock.patch.multiple(script, **tiny).start()
        mock.patch("measuring.MATRIX_SIDE", 64).start()
    gc.freeze()  # or each measurement would first search all of torch for garbage
    try:
        with fast_kernels({}):  # as in training, and for all contenders
            script.main()
    except RuntimeError as error:
        if not is_gpu_full(error):
            raise
        return "not measured, since the paper's batch does not fit this GPU"
    return "see below" if has_gpu() else "at toy sizes, whose times mean nothing"


def run_step(step: Callable[[], str], folder: Path, seconds: float) -> tuple[str, str]:
    """Its outcome, and what it found. Its output is in `folder`/<step>.log."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOAD)
    process = context.Process(target=_enter, args=(step, folder))
    (folder / f"{step.__name__}.log").touch()
    # An alarm, unlike a timeout of `join`, also ends the wait for an import that hangs.
    previous = signal.signal(signal.SIGALRM, _ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        process.start()
        process.join()
    except _Late:
        return "TIMED OUT", ""
    except (OSError, EOFError) as error:
        return "FAILED", f"its process did not start: {error}"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        if process.pid:
            process.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its workers and jobs
    found = folder / f"{step.__name__}.found"
    if process.exitcode == 0 and found.exists():
        return "ok", found.read_text("utf-8")
    return "FAILED", f"exit status {process.exitcode}"


class _Late(Exception):
    pass


def _ring(*_: object) -> None:
    raise _Late


def _enter(step: Callable[[], str], folder: Path) -> None:
    os.setsid()
    os.chdir(folder)
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")  # so that nothing is found, or left
    with open(f"{step.__name__}.log", "ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    multiprocessing.set_start_method(None, force=True)  # as in a process of the user's
    Path(f"{step.__name__}.found").write_text(step(), "utf-8")


def run_all(steps: dict[Callable[[], str], float], outs: list[Path]) -> bool:
    """Whether all steps passed. Each of `outs` has report.md and log.txt at all times."""
    deadline = time.monotonic()
    rows = {step.__name__: "not run | |" for step in steps}
    details, log = [], []

    def write() -> str:
        table = [f"| {name} | {row} |" for name, row in rows.items()]
        head = ["# GPU check\n", "| step | outcome | seconds | found |", "|---|---|---|---|"]
        report = "\n".join([*head, *table, *details, ""])
        for out in outs:
            (out / "report.md").write_text(report, "utf-8")
            (out / "log.txt").write_text("".join(log), "utf-8")
        return report

    scratch = Path(tempfile.mkdtemp(prefix="gpu-check-"))
    try:
        for step, limit in steps.items():
            name, began = step.__name__, time.monotonic()
            rows[name] = "started | |"
            write()
            deadline += limit
            outcome, found = run_step(step, scratch, max(deadline - began, 0.1))
            rows[name] = f"{outcome} | {time.monotonic() - began:.0f} | {found}"
            print(f"{name}: {outcome}. {found}", flush=True)

            output = (scratch / f"{name}.log").read_text("utf-8", errors="replace").strip()
            log.append(f"==== {name}\n{output}\n\n")
            if name in ("block", "network") and output and outcome == "ok":
                details.append(f"\n## {name}\n\n{output}")
            elif output and outcome != "ok":
                tail = [f"    {line}" for line in output.splitlines()[-TAIL:]]
                details += [f"\n## {name}: the end of its output\n", *tail]
    finally:
        print(f"\n{write()}\nThis report and the whole log are in {outs[0]}.")
        shutil.rmtree(scratch, ignore_errors=True)
    return all(row.startswith("ok") for row in rows.values())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--videos", type=Path, help="a few hundred at most, in class folders (default: generated)"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("runs/gpu-check"), help="(default: %(default)s)"
    )
    parser.add_argument(
        "--slower", type=float, default=1, metavar="N", help="multiply every time limit by N"
    )
    given = parser.parse_args()
    if given.videos and not given.videos.is_dir():
        parser.error(f"{given.videos} is not a folder.")
    if not find_spec("nlnet"):
        parser.error(f"{sys.executable} has no nlnet. Run `make install` or `pip install .` first.")
    outs = [given.out, *([Path(os.environ["OUT"])] if os.environ.get("OUT") else [])]
    try:
        for out in outs:
            out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"Cannot write to {error.filename}: {error.strerror}.")

    os.environ["PYTHONUNBUFFERED"] = "1"  # so that a killed step leaves its output
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, which ends the step too
    check = Check(given.videos and given.videos.resolve())
    steps = {getattr(check, step.__name__): given.slower * most for step, most in STEPS.items()}
    try:
        sys.exit(0 if run_all(steps, outs) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
