"""A training step leaves the GPU to run ahead of the host, with its fastest kernels."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torch.backends import cuda, cudnn

import fake_gpu
from fake_gpu import needs_cuda_build, on_gpu
from nlnet.errors import InputError
from nlnet.options.precision import has_bfloat16
from nlnet.training.gpu import deterministic_pooling, fast_kernels
from nlnet.training.module import VideoClassifier
from runs import error_of, steps_saved, train, training, weights_of, write_classes

pytestmark = needs_cuda_build
needs_fake = pytest.mark.skipif(torch.cuda.is_available(), reason="it watches the fake GPU")
RUN = ["trainer.accelerator=auto", "model.nl=embedded_gaussian", "recipe.batch_size=2"]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("videos"))


@needs_fake
def test_the_host_waits_only_in_a_step_that_writes_a_row(videos, tmp_path):
    def waits():
        so_far = []
        VideoClassifier.on_train_batch_start = lambda *_: so_far.append(len(fake_gpu.WAITS))
        options = ["trainer.max_steps=6", "trainer.log_every_n_steps=4"]
        result = train(videos, tmp_path, *RUN, *options, "trainer.enable_progress_bar=true")
        steps = [fake_gpu.WAITS[a:b] for a, b in pairwise(so_far)]
        return result["options"]["trainer"]["precision"], steps

    precision, (_, second, third, fourth, fifth) = on_gpu(waits)
    assert precision == "bf16-mixed"
    assert second == third == fifth == []
    assert fourth


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda loss: loss + torch.nan, "The loss is nan at step 8."),
        (lambda loss: loss + (0 * loss).sqrt(), "The weights are not finite after step 9."),
    ],
    ids=["loss", "gradient"],
)
def test_a_run_that_diverges_keeps_its_good_checkpoint(spoil, message, videos, tmp_path):
    def diverge():
        loss = VideoClassifier.loss
        VideoClassifier.loss = lambda module, *given: (
            spoil(loss(module, *given)) if module.global_step == 8 else loss(module, *given)
        )
        return error_of(*training(videos, tmp_path, *RUN, "trainer.max_steps=9"))

    assert message in on_gpu(diverge)
    assert steps_saved(tmp_path) == 6
    assert all(tensor.isfinite().all() for tensor in weights_of(tmp_path).values())


@needs_fake
def test_a_card_from_before_ampere_only_emulates_bfloat16():
    def answers():
        ampere = has_bfloat16({"accelerator": "auto"})
        vars(torch.cuda.get_device_properties(0)).update(major=7, minor=5)
        return ampere, has_bfloat16({"accelerator": "auto"})

    assert on_gpu(answers) == (True, False)


def test_fast_kernels_follow_the_users_switches_and_are_put_back(monkeypatch):
    def switches(**trainer):
        with fast_kernels(trainer):
            torch.get_float32_matmul_precision()  # Lightning asks, and mixed switches would raise
            assert torch.backends.mkldnn.matmul.fp32_precision == "none"
            return cudnn.benchmark, cuda.matmul.allow_tf32

    assert switches() == switches() == (True, True)
    assert (cudnn.benchmark, cuda.matmul.allow_tf32) == (False, False)
    assert switches(benchmark=False) == switches(deterministic=True) == (False, True)
    assert switches(precision="bf16-mixed") == (True, False)
    monkeypatch.setattr(cudnn, "allow_tf32", False)
    assert switches() == (True, False)


def test_training_leaves_out_cudnns_attention():
    with fast_kernels({}):
        assert (cuda.cudnn_sdp_enabled(), cuda.flash_sdp_enabled()) == (False, True)
    assert cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d], ids=str)
def test_our_backward_pass_of_pooling_is_torchs_and_is_then_removed(layout):
    x = torch.randn(2, 3, 5, 9, 8, dtype=torch.float64).contiguous(memory_format=layout)
    y = F.max_pool3d(x.requires_grad_(), 3, 2, 1)  # whose windows overlap
    direction = torch.randn_like(y)

    def gradient():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            (found,) = torch.autograd.grad(y, x, direction, retain_graph=True)
        return found, "aten::scatter_add_" in {event.name for event in profiler.events()}

    with deterministic_pooling("CPU"):
        found, during = gradient()
    expected, after = gradient()
    assert (during, after) == (True, False)
    torch.testing.assert_close(found, expected, check_stride=True)


def test_a_kernel_that_cannot_be_deterministic_gets_a_remedy():
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(InputError, match=r"needs put_.*deterministic=warn"), fast_kernels({}):
            torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))
    finally:
        torch.use_deterministic_algorithms(False)
