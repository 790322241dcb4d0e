"""Batch norm with fixed statistics, and a way to leave a layer's statistics as they are."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The layers that keep running statistics, of any rank and synchronised or not.
BATCH_NORMS = (nn.modules.batchnorm._BatchNorm,)


class FrozenBatchNorm(nn.Module):
    """Normalises [B, C, ...] by stored statistics, in training mode too.

    It has batch norm's state-dict keys but is not a subclass, so nothing that looks for batch
    norm layers (synchronised BN, precise BN) can unfreeze it.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, *, learn_affine: bool = False, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(channels), requires_grad=learn_affine)
        self.bias = nn.Parameter(torch.zeros(channels), requires_grad=learn_affine)
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        return F.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )

    def extra_repr(self) -> str:
        return str(len(self.weight))


class BufferCopies:
    """While it is entered, a module updates copies of its buffers, which are then thrown away."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def __enter__(self) -> None:
        self.originals = [
            (layer, name, buffer)
            for layer in self.module.modules()
            for name, buffer in layer.named_buffers(recurse=False)
        ]
        for layer, name, buffer in self.originals:
            setattr(layer, name, buffer.clone())

    def __exit__(self, *_: object) -> None:
        for layer, name, buffer in self.originals:
            setattr(layer, name, buffer)
