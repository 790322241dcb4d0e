"""Which device is chosen, and what is decided before CUDA starts."""

import subprocess
import sys

import pytest
import torch
from pytorch_lightning.accelerators import MPSAccelerator
from torch import nn

from checkpoints import write_checkpoint
from fake_gpu import needs_cuda_build, on_gpu
from nlnet import Predictor, build_model
from nlnet.training.trainer import build_trainer


@needs_cuda_build
@pytest.mark.slow
def test_sync_batchnorm_is_torchs_own_on_a_gpu():
    def norms(accelerator):
        trainer = build_trainer({"accelerator": accelerator, "devices": 1, "sync_batchnorm": True})
        # Lightning converts the network while it is still on the CPU.
        model = trainer._accelerator_connector._layer_sync.apply(
            build_model("c2d", 10, width=4, nl="gaussian", nl_at="res3")
        )
        return {type(m) for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)}

    assert on_gpu(lambda: [norms(name) for name in ("auto", "cuda")]) == [{nn.SyncBatchNorm}] * 2
    assert nn.SyncBatchNorm not in norms("cpu")


def pretend_to_be_a_mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))


def test_training_never_chooses_mps(monkeypatch):
    pretend_to_be_a_mac(monkeypatch)
    assert build_trainer({"accelerator": "auto", "devices": 1}).strategy.root_device.type == "cpu"


def test_predictor_never_chooses_mps(monkeypatch, tmp_path):
    checkpoint = write_checkpoint(tmp_path / "model.ckpt")
    pretend_to_be_a_mac(monkeypatch)
    assert Predictor(checkpoint).device.type == "cpu"


@needs_cuda_build
@pytest.mark.slow
def test_what_the_fork_server_imports_does_not_start_cuda():
    """Or no job of a sweep, and no process of a run on several GPUs, could use it."""
    program = """
import os, traceback, torch
def refuse():
    traceback.print_stack()
    os._exit(1)
torch.cuda._device_count_nvml = lambda: 1  # this way of counting is safe
torch._C._cuda_getDeviceCount = torch._C._cuda_init = refuse
import nlnet.training.processes.preload
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
