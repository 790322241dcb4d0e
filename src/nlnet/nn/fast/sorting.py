"""The concatenation, Σ_j ReLU(a_i + b_j) g_j, by one sort in place of all pairs.

With the keys in order of falling b, query i meets only the first k_i, those with a_i + b_j > 0:

    Σ_j ReLU(a_i + b_j) g_j = a_i · S0[k_i] + S1[k_i]

where S0 and S1 are the running sums of g_j and of b_j g_j.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from nlnet.nn.fast.precision import at_least_float32


def sorted_form(a: Tensor, b: Tensor, value: Tensor) -> Tensor:
    """The mean over j of ReLU(a_i + b_j) · value_j: [B, N], [B, M], [B, M, Dv] -> [B, N, Dv]."""
    groups, m, width = value.shape
    a, b = at_least_float32(a).contiguous(), at_least_float32(b).contiguous()
    minus_b, order = (-b).sort(dim=1, stable=True)
    # A pair with a_i + b_j = 0 is left out, as ReLU passes it no gradient.
    k = torch.searchsorted(minus_b.detach(), a.detach())  # [B, N]

    first_row = m * torch.arange(groups, device=a.device)[:, None]
    g = value.flatten(0, 1).index_select(0, (first_row + order).flatten()).view(groups, m, width)
    # Running sums are fastest along the last axis.
    factors = torch.stack([torch.ones_like(b), -minus_b]) / m
    sums = (factors[:, :, None] * g.mT.contiguous()).cumsum(-1)  # S0 and S1: [2, B, Dv, M]
    table = sums.mT.contiguous().view(-1, width)

    # y_i is a weighted sum of two rows of the table, which `embedding_bag` takes in one pass.
    row = first_row + (k - 1).clamp(min=0)
    rows = torch.stack([row, row + groups * m], dim=-1).view(-1, 2)
    weights = (torch.stack([a, torch.ones_like(a)], dim=-1) * (k > 0)[..., None]).view(-1, 2)
    y = F.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    return y.view(groups, -1, width).to(value.dtype)
