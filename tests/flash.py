"""FlashAttention's arithmetic, on any device: what it rounds to half precision, and when.

After algorithms 1 and 2 of Dao, "FlashAttention-2" (arXiv 2307.08691). Products sum in float32.
"""

import torch


def flash_attention(query, key, value, scale):
    """Stands in for `scaled_dot_product_attention`."""
    return _Flash.apply(query, key, value, scale)


class _Flash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, query, key, value, scale):
        scores = scale * query.float() @ key.float().mT
        exponentials = (scores - scores.amax(-1, keepdim=True)).exp()
        y = exponentials.to(value.dtype).float() @ value.float()
        y = (y / exponentials.sum(-1, keepdim=True)).to(value.dtype)
        ctx.save_for_backward(query, key, value, y)
        ctx.scale = scale
        return y

    @staticmethod
    def backward(ctx, d_y):
        dtype = d_y.dtype
        query, key, value, y, d_y = (each.float() for each in (*ctx.saved_tensors, d_y))
        weights = (ctx.scale * query @ key.mT).softmax(-1)
        d_value = weights.to(dtype).float().mT @ d_y
        # The flaw: y has been rounded, so a row of these no longer sums to 0.
        d_scores = weights * (d_y @ value.mT - (d_y * y).sum(-1, keepdim=True))
        d_scores = ctx.scale * d_scores.to(dtype).float()
        return (d_scores @ key).to(dtype), (d_scores.mT @ query).to(dtype), d_value.to(dtype), None
