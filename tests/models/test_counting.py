import pytest
import torch
import torch.nn.functional as F
from torch import nn

from nlnet.models.counting import counting_flops

N, C = 10, 8  # positions and channels
PAIRS, PROJECTION = 2 * N * N * C, N * C * C


def attend(x):
    return nn.MultiheadAttention(C, 2, batch_first=True).eval()(x, x, x, need_weights=False)


def encode(x):
    return nn.TransformerEncoderLayer(C, 2, 3 * C, batch_first=True).eval()(x)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("run", "multiply_adds"),
    [
        (lambda x: (x @ x.mT).softmax(-1) @ x, PAIRS),
        (lambda x: F.scaled_dot_product_attention(*[x[None]] * 3), PAIRS),
        (lambda x: F.scaled_dot_product_attention(x[None], *[x[None, :, :5]] * 2), PAIRS // 2),
        (attend, PAIRS + 4 * PROJECTION),
        (encode, PAIRS + (4 + 6) * PROJECTION),
        (lambda x: nn.LSTM(C, C, batch_first=True)(x), 8 * PROJECTION),
        (lambda x: x[0] @ x[0, 0], N * C),
    ],
)
def test_fused_kernels_count_as_their_equations(run, multiply_adds, device):
    with torch.device(device), torch.no_grad(), counting_flops() as counter:
        run(torch.ones(1, N, C))
    assert counter.get_total_flops() == 2 * multiply_adds
    assert torch.backends.mha.get_fastpath_enabled()
