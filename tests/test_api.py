"""`nlnet.train` and `nlnet.evaluate`, as scripts and notebooks call them."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from jupyter_client.manager import start_new_kernel

import nlnet
from nlnet.errors import InputError
from runs import PATIENCE, QUICK, result_of, weights_of, write_classes

OPTIONS = ["data=folder", "data.root=videos", *QUICK]
OWN_BLOCK = """
import nlnet, torch

@nlnet.register_block("shift")
class Shift(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(channels, 1, 1, 1))

    def forward(self, x):
        return x + self.shift
"""


@pytest.fixture(autouse=True)
def _videos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "videos")


def test_calls_return_results_and_leave_nothing_behind():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    first = nlnet.train(*OPTIONS, "model.dropout=0.5")
    with pytest.raises(InputError, match=r"Did you mean recipe\.lr"):
        nlnet.train("recipe.lrr=1")
    with ThreadPoolExecutor() as thread:
        second = thread.submit(nlnet.train, *OPTIONS, "model.dropout=0.5").result()
    assert first.folder != second.folder
    torch.testing.assert_close(weights_of(first.folder), weights_of(second.folder), rtol=0, atol=0)

    again = nlnet.evaluate(first.folder, "data.workers=0")
    assert again.video_top1 == first.video_top1 == result_of(first.folder)["video_top1"]
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


@pytest.mark.slow
def test_a_plain_script_trains_its_own_block_on_two_processes(tmp_path):
    call = f"nlnet.train(*{OPTIONS}, 'model.nl=shift', 'trainer.devices=2')"
    (tmp_path / "script.py").write_text(f"{OWN_BLOCK}\nprint('devices', {call}.training.devices)")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout.endswith("devices 2\n"), done.stderr
    assert len(list((tmp_path / "runs").iterdir())) == 1


@pytest.mark.slow
def test_a_jupyter_kernel(tmp_path, monkeypatch):
    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    manager, client = start_new_kernel()

    def run(cell):
        printed = []
        reply = client.execute_interactive(
            cell, timeout=PATIENCE, output_hook=lambda m: printed.append(m["content"].get("text"))
        )
        return reply["content"].get("ename"), "".join(filter(None, printed))

    try:
        assert run(OWN_BLOCK)[0] is None
        assert run("nlnet.train('model.nl=shfit')")[0] == "InputError"
        for more in ("data.workers=1", "trainer.devices=2"):
            error, printed = run(f"result = nlnet.train(*{OPTIONS}, 'model.nl=shift', '{more}')")
            assert error is None
            assert "Run folder" in printed
        same = "print(nlnet.evaluate(result.folder).video_top1 == result.video_top1)"
        assert run(same)[1].endswith("True\n")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
