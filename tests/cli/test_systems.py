"""What differs between systems: new processes, Ctrl-C, encodings, names and open files."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import PureWindowsPath

import pytest

from nlnet import files
from nlnet.options.compose import compose_options
from nlnet.provenance import ours
from nlnet.sweep.grid import folder_name
from runs import (
    GATE,
    PATIENCE,
    QUICK,
    assert_same_run,
    error_of,
    nlnet,
    result_of,
    rows_of,
    steps_logged,
    steps_saved,
    train,
    training,
)
from systems import WINDOWS, press_ctrl_c, start_in_own_terminal

only_on_windows = pytest.mark.skipif(not WINDOWS, reason="other systems have no such rule")
EVERY_STEP = ("model.dropout=0.5", "trainer.log_every_n_steps=1")


def wait_until(condition, process):
    deadline = time.monotonic() + 5 * PATIENCE
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def in_terminal():
    started = []

    def start(*command):
        started.append(start_in_own_terminal(*command))
        return started[-1]

    yield start
    for process in started:
        process.kill()


# In a worker, it holds up the clips of the second epoch until the file "go" exists.
SLOW_WORKER = """
import os, time
from torch.utils.data import get_worker_info
from nlnet.data.datasets import TrainingClips

def load(clips, slot, original=TrainingClips.__getitem__):
    while get_worker_info() and slot.epoch == 1 and slot.place >= 4 and not os.path.exists("go"):
        time.sleep(0.05)
    return original(clips, slot)

TrainingClips.__getitem__ = load
"""


@pytest.mark.slow
def test_ctrl_c_as_a_run_waits_for_its_workers_saves_it_exactly(videos, tmp_path, in_terminal):
    (tmp_path / "slow_worker.py").write_text(SLOW_WORKER)
    folder, options = tmp_path / "a", (*EVERY_STEP, "plugins=[slow_worker]", "data.workers=2")
    process = in_terminal(*training(videos, folder, *options))
    wait_until(lambda: steps_logged(folder) == 4, process)
    time.sleep(1)  # for it to begin waiting
    press_ctrl_c(process)
    time.sleep(1)
    (tmp_path / "go").touch()
    assert process.wait(PATIENCE) == 130
    assert steps_saved(folder) == steps_logged(folder) in (4, 5)

    assert in_terminal(*training(videos, folder, *options)).wait(5 * PATIENCE) == 0
    train(videos, tmp_path / "unbroken", *EVERY_STEP)
    assert_same_run(folder, tmp_path / "unbroken")


@pytest.mark.slow
def test_ctrl_c_saves_each_job_of_a_sweep(videos, tmp_path, monkeypatch, in_terminal):
    command = (*training(videos, "a", *EVERY_STEP, GATE, "seed=0,1"), "-m", "--jobs", 2)
    jobs = [tmp_path / "a/seed0", tmp_path / "a/seed1"]
    with monkeypatch.context() as patch:
        patch.setenv("HOLD", "4")
        process = in_terminal(*command)
    wait_until(lambda: [steps_logged(job) for job in jobs] == [4, 4], process)
    press_ctrl_c(process)
    assert process.wait(PATIENCE) == 130
    for job in jobs:
        assert steps_saved(job) == steps_logged(job) in (4, 5)
        assert "To go on from the checkpoint" in (job / "log.txt").read_text("utf-8")

    assert in_terminal(*command).wait(5 * PATIENCE) == 0
    train(videos, tmp_path / "unbroken", *EVERY_STEP, "seed=1")
    assert_same_run(jobs[1], tmp_path / "unbroken")


# It has no `if __name__ == "__main__"`, and its transform is in no module.
SCRIPT = """
import sys, nlnet, nlnet.spawning

class Darken:
    def __call__(self, clip):
        return clip // 2

nlnet.spawning.FORKS = False
for workers in (0, 1):
    transform = "recipe.transforms=[{_target_:__main__.Darken}]"
    nlnet.train(*sys.argv[1:], transform, f"data.workers={workers}", f"run_dir=with{workers}")
"""
PATCH = """
from nlnet.data.transforms import Augmentation

def finish(self, clip, rng, original=Augmentation.finish):
    return 255 - original(self, clip, rng)

Augmentation.finish = finish
"""


@pytest.mark.slow
def test_workers_that_are_not_forked_run_the_users_code(videos, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "invert.py").write_text(PATCH)
    options = ["data=folder", f"data.root={videos}", *QUICK, *EVERY_STEP, "plugins=[invert]"]
    subprocess.run([sys.executable, "script.py", *options], check=True, timeout=5 * PATIENCE)
    assert_same_run(tmp_path / "with1", tmp_path / "with0")


def test_a_table_goes_into_a_pipe_as_utf8(run, tmp_path):
    shutil.copytree(run, tmp_path / "a")
    result = result_of(run)
    result["caveats"] = ["Δ 雪."]
    (tmp_path / "a/result.json").write_text(json.dumps(result))
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}  # as Windows has for a pipe
    process = start_in_own_terminal("table", "a", stdout=subprocess.PIPE, env=environment)
    assert "Δ 雪." in process.communicate()[0].decode()
    assert process.returncode == 0


def test_line_ends_are_no_edit_of_the_code():
    with_crlf = {file: text.replace(b"\n", b"\r\n") for file, text in ours.IMPORTED.items()}
    assert ours.block_part(with_crlf, "gaussian") == ours.block_part(ours.IMPORTED, "gaussian")


def test_every_system_takes_the_names_of_a_sweeps_folders():
    texts = ["aux", "Con.1", "lpt1", "recipe.lr=1.", "recipe.lr=1", 'a:b*?"<>|\\/c', "a "]
    names = [folder_name(text) for text in texts]
    assert len(set(names)) == len(texts)
    for name in names:
        assert name.partition(".")[0].lower() not in ("aux", "con", "lpt1")
        assert name == name.rstrip(". ") == PureWindowsPath(name).name
        assert not set(name) & set('<>:"/\\|?*')


def test_rows_that_differ_only_in_case_get_two_folders(videos, tmp_path, capsys):
    (tmp_path / "mine/sweep").mkdir(parents=True)
    rows = "title: Two\nrows:\n  T: [model.nl=gaussian]\n  t: [model.nl=none]\n"
    (tmp_path / "mine/sweep/two.yaml").write_text(rows)
    options = training(videos, "a", "seed=0")[1:]
    nlnet("sweep", "two", "--config-dir", "mine", *options, "--dry-run")
    lines = [line for line in capsys.readouterr().out.splitlines() if "/seed0" in line]
    assert len({line.partition(":")[0].lower() for line in lines}) == 2


@only_on_windows
@pytest.mark.parametrize("root", [r"\\server\share\videos", r"C:\videos\(old)", r"C:\new\table"])
def test_backslashes_in_a_path_are_no_escapes(root):
    assert compose_options(["data=folder", f"data.root={root}"]).data.root == root


@only_on_windows
def test_a_write_waits_for_the_program_that_has_the_file_open(tmp_path, monkeypatch):
    path = tmp_path / "table.csv"
    path.write_text("old\n")
    with path.open() as reader:
        with monkeypatch.context() as patch:
            patch.setattr(files, "BUSY_SECONDS", 0)
            with pytest.raises(PermissionError):
                files.write_whole(path, "refused")
        threading.Timer(0.3, reader.close).start()
        files.write_whole(path, "a\n1\n")
    assert rows_of(path) == [{"a": "1"}]


@only_on_windows
def test_several_devices_are_refused_on_windows(videos, tmp_path):
    assert "Set trainer.devices=1" in error_of(*training(videos, "a", "trainer.devices=2"))
    assert not (tmp_path / "a").exists()
