"""Cards that the installed torch cannot use. Torch's answers and the driver's are stand-ins."""

import json
import sys
import warnings
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import torch
from torch.torch_version import TorchVersion

from checkpoints import write_checkpoint
from nlnet import Predictor, devices
from nlnet.console import warn_once
from nlnet.errors import InputError, is_gpu_full
from nlnet.options.compose import compose_options
from nlnet.options.precision import choose_precision
from nlnet.options.resolve import accelerator
from runs import error_of, nlnet, train, training, write_classes
from videos import write_video

CU130 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CU126 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
K80, P100, V100, T4, A100, RTX_5090 = (3, 7), (6, 0), (7, 0), (7, 5), (8, 0), (12, 0)
TOO_OLD = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020)."


@pytest.fixture
def machine(monkeypatch):
    def install(*cards, driver=580, cuda="13.0", failure=None):
        if cuda == "13.0" and driver < 580:
            failure = TOO_OLD
        unsaid = [failure] if failure else []

        def is_available():
            if unsaid:
                warnings.warn(unsaid.pop(), stacklevel=1)
            return bool(cards and cuda and not failure)

        def properties(index):
            if not is_available():
                raise RuntimeError(failure)
            return SimpleNamespace(name="Card", major=cards[index][0], minor=cards[index][1])

        answer = "".join(f"Card, {major}.{minor}, {driver}.54.03\n" for major, minor in cards)
        monkeypatch.setattr(devices, "_ask_the_driver", lambda: answer)
        monkeypatch.setattr(devices, "_SAID", [])
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards) if cuda else 0)
        monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CU130 if cuda == "13.0" else CU126)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.14.1"))
    warn_once.cache_clear()
    return install


@pytest.mark.parametrize(
    ("card", "setup", "reason", "remedy"),
    [
        (A100, {"driver": 535}, "needs NVIDIA's driver 580, and this machine has 535", "whl/cu126"),
        (V100, {"driver": 535}, "needs NVIDIA's driver 580", "whl/cu126"),
        (V100, {}, "has no kernels for compute capability 7.0", "whl/cu126"),
        (RTX_5090, {"cuda": "12.6"}, "has no kernels for compute capability 12.0", "whl/cu130"),
        (RTX_5090, {"driver": 570}, "this machine has 570", "Upgrade the driver to 580 or later."),
        (T4, {"cuda": None}, "is a build without CUDA", "whl/cu130"),
        (T4, {"cuda": None, "driver": 550}, "is a build without CUDA", "whl/cu126"),
        (K80, {"driver": 470}, "this machine has 470", "if there is one."),
        (A100, {"failure": "Error 802: not yet initialized"}, "cannot start", "yet initialized"),
    ],
)
def test_each_problem_has_its_reason_and_remedy(machine, card, setup, reason, remedy):
    machine(card, **setup)
    assert not devices.can_use_cuda()
    assert reason in devices.cuda_problem()
    assert devices.cuda_problem().endswith(remedy)


def test_the_command_keeps_the_release_unless_that_has_no_such_build(machine, monkeypatch):
    machine(V100)
    release = version("torch").partition("+")[0]
    assert f"{sys.executable} -m pip install torch=={release}+cu126 " in devices.cuda_problem()
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.15.0+cu132"))
    assert "torch==2.14.1+cu126 torchvision==0.29.1+cu126 " in devices.cuda_problem()


@pytest.mark.parametrize("card", [T4, (8, 9), (10, 3), (12, 1), (13, 0)])
def test_a_card_that_works_is_no_problem(machine, card):
    machine(card)
    assert (devices.can_use_cuda(), devices.cuda_problem()) == (True, None)


def test_no_card_and_a_hidden_one_are_no_problem(machine, monkeypatch):
    machine()
    assert (devices.can_use_cuda(), devices.cuda_problem()) == (False, None)
    machine(T4, cuda=None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.cuda_problem() is None


def test_only_the_cards_that_a_run_takes_count(machine):
    machine(A100, P100)
    counts = [1, [0], "0,", 2, [1], "0,1", "auto", -1]
    found = [accelerator({"accelerator": "auto", "devices": count}) for count in counts]
    assert found == ["cuda"] * 3 + ["cpu"] * 5


@pytest.mark.parametrize(
    ("card", "expected"),
    [(P100, "32-true"), (V100, "16-mixed"), (T4, "16-mixed"), (A100, "bf16-mixed")],
)
def test_a_card_trains_in_the_half_type_of_its_tensor_cores(machine, card, expected):
    machine(card, cuda="12.6")
    assert choose_precision(compose_options([]), None).trainer["precision"] == expected


def test_training_says_it_once_and_goes_on_unless_a_gpu_was_asked_for(
    machine, tmp_path, capsys, recwarn
):
    machine(A100, driver=535)
    videos = write_classes(tmp_path / "videos")
    refusal = error_of(*training(videos, tmp_path / "gpu", "trainer.accelerator=gpu"))
    assert "whl/cu126\nOr set trainer.accelerator=cpu." in refusal
    assert not (tmp_path / "gpu").exists()

    result = train(videos, tmp_path / "auto", "trainer.accelerator=auto", "recipe.epochs=1")
    assert result["device"] == "cpu"
    assert capsys.readouterr().out.count("whl/cu126\nGoing on with the CPU.") == 1
    assert not [w for w in recwarn if "CUDA" in str(w.message) or "GPU" in str(w.message)]
    assert "whl/cu126" in error_of("evaluate", tmp_path / "auto", "trainer.accelerator=cuda")


def test_predict_says_it_beside_its_results(machine, tmp_path, capsys):
    command = "predict", write_checkpoint(tmp_path / "a.ckpt"), write_video(tmp_path / "a.mp4", 12)
    machine(V100)
    assert "whl/cu126" in error_of(*command, "--device=cuda")
    nlnet(*command, "--json")
    printed = capsys.readouterr()
    assert len(json.loads(printed.out)) == 1
    assert printed.err.count("whl/cu126\nGoing on with the CPU.") == 1


def test_a_full_gpu_ends_predict_without_a_traceback(tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(Predictor, "scores", full)
    command = "predict", write_checkpoint(tmp_path / "a.ckpt"), write_video(tmp_path / "a.mp4", 12)
    assert error_of(*command).startswith("Error: The GPU is out of memory.")


def test_each_library_has_its_own_words_for_a_full_gpu():
    assert is_gpu_full(RuntimeError("CUDA error: out of memory"))
    assert is_gpu_full(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublas"))
    assert is_gpu_full(RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"))
    assert not is_gpu_full(RuntimeError("DefaultCPUAllocator: can't allocate memory"))


@pytest.mark.parametrize("fault", ["wrong", "crash"])
def test_a_device_with_a_faulty_batch_norm_is_refused(fault, monkeypatch):
    devices.check_batch_norm(torch.device("cpu"))
    batch_norm, calls = torch.nn.functional.batch_norm, []

    def faulty_the_second_time(x, *rest, **options):
        calls.append(x.is_contiguous(memory_format=torch.channels_last))
        if len(calls) == 2 and fault == "crash":
            raise RuntimeError("view size is not compatible with input tensor's size and stride")
        if len(calls) == 2:  # as Apple's kernel did, which read the memory in another layout
            x = x.movedim(1, -1).reshape(x.shape)
        return batch_norm(x, *rest, **options)

    monkeypatch.setattr(torch.nn.functional, "batch_norm", faulty_the_second_time)
    with pytest.raises(InputError, match="batch norm has wrong gradients on cpu"):
        devices.check_batch_norm(torch.device("cpu"))
    assert calls == [True, True]
