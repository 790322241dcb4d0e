"""The branches that a block takes only on CUDA. Without a GPU, they run on a fake one."""

import pytest
import torch

from blocks import each_kind, error, large_case
from fake_gpu import IS_REAL, needs_cuda_build, on_gpu
from flash import flash_attention
from nlnet import build_model, non_local, use_plain_form

pytestmark = pytest.mark.slow
halves = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


@needs_cuda_build
@halves
@each_kind
def test_outputs_and_gradients_under_autocast(kind, dtype):
    def outputs(block, x, autocast=False):
        x.requires_grad_()
        with torch.autocast(x.device.type, dtype, enabled=autocast):
            z = block(x) - x
        z.backward(torch.randn(z.shape, generator=torch.Generator().manual_seed(1)).to(z))
        return z, x.grad, block.g.weight.grad

    def errors():
        found = []
        for channels in (16, 528):  # for the fused kernel, and too wide for it
            (block, x), (plain, _) = large_case(kind, channels), large_case(kind, channels)
            use_plain_form(plain)
            fast = outputs(block.float().cuda(), x.cuda(), autocast=True)
            found += map(error, fast, outputs(plain, x.double()))
        return found

    assert all(found < 0.1 for found in on_gpu(errors))


@needs_cuda_build
def test_the_querys_gradient_survives_fused_attention_when_keys_and_values_have_a_mean():
    def found():
        if not IS_REAL:
            torch.nn.functional.scaled_dot_product_attention = flash_attention
        torch.manual_seed(0)
        *inputs, d_y = ((torch.randn(2, 192, 64) + mean).bfloat16() for mean in (0, 3, 3, 0))
        gradients = []
        for place in (("cuda", torch.bfloat16), ("cpu", torch.float64)):
            query, key, value = (each.to(*place) for each in inputs)
            y = non_local(query.requires_grad_(), key, value, "gaussian", scale=1 / 8)
            y.backward(d_y.to(*place))
            gradients.append(query.grad)
        return error(*gradients)

    assert on_gpu(found) < 0.03


@pytest.mark.parametrize("recompute", [False, True])
@each_kind
def test_the_backward_pass_makes_no_tensor_on_the_cpu(kind, recompute):
    """Autograd's own engine runs on the meta device, which refuses to mix with the CPU."""
    with torch.device("meta"):
        model = build_model("i3d", 18, width=4, nl=kind, nl_at="res3").use_fastest_layout()
    model.checkpoint_activations = recompute
    model(torch.empty(2, 3, 8, 64, 64, device="meta")).sum().backward()
    assert all(p.grad.is_meta and p.grad.shape == p.shape for p in model.parameters())
