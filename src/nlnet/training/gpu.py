"""What keeps a GPU busy and right in training. None of it does anything on a CPU.

The host reads a loss only to log, validate or save. So it waits for the GPU in a step only when
several GPUs agree on whether to save or stop, or when 16-mixed checks its gradients. The GPU may
still be busy while the host waits for data, so `data_wait_share` is an upper bound.
"""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor
from torch.backends import cuda, cudnn

from nlnet.errors import InputError


def upload(batch: tuple[Any, ...], device: torch.device) -> Any:
    """Copy a pinned batch on a separate stream, while the GPU still computes the step before."""
    copying, computing = _copying_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        batch = move_data_to_device(batch, device)
    computing.wait_stream(copying)
    for part in batch:
        if isinstance(part, torch.Tensor):
            part.record_stream(computing)  # or the next copy could reuse its memory too soon
    return batch


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def fast_kernels(trainer: dict[str, Any]) -> Iterator[None]:
    """Torch's switches are global, so a run leaves them as it found them."""
    with ExitStack() as undo:
        # cuDNN times its kernels once for each shape, and a training step's shapes never change.
        is_deterministic = (
            trainer.get("deterministic")
            or torch.are_deterministic_algorithms_enabled()
            or cudnn.deterministic
        )
        if trainer.get("benchmark") is None and not is_deterministic:
            undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            cudnn.benchmark = True
        # A block's matrix products are what 1×1 convolutions are to other codebases, so they get
        # TF32 whenever convolutions do. Lightning reads the older of torch's two switches.
        # In bfloat16 they need none, and what is left in float32 is there for its digits.
        switches = cudnn.conv.fp32_precision, cuda.matmul.fp32_precision  # type: ignore[attr-defined]
        if switches == ("tf32", "none") and trainer.get("precision") != "bf16-mixed":
            undo.callback(setattr, cuda.matmul, "fp32_precision", "none")
            undo.callback(setattr, cuda.matmul, "allow_tf32", False)
            cuda.matmul.allow_tf32 = True
        # cuDNN's attention can give NaN gradients, as for 64 keys modulo 128 (pytorch#196678).
        undo.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        if torch.are_deterministic_algorithms_enabled():
            undo.enter_context(_explaining_refusals())
            if torch.__version__ < "2.14":
                undo.enter_context(deterministic_pooling("CUDA"))
        yield


@contextmanager
def deterministic_pooling(backend: str) -> Iterator[None]:
    """Older releases refuse MaxPool3d's backward pass on CUDA. `scatter_add` does it repeatably."""

    def backward(d_y: Tensor, x: Tensor, *rest: Any) -> Tensor:
        indices = rest[-1]  # of each maximum, among its channel's T·H·W positions
        d_x = x.new_zeros(*x.shape[:-3], x.shape[-3:].numel())
        d_x.scatter_add_(-1, indices.flatten(-3), d_y.flatten(-3))
        return torch.empty_like(x).copy_(d_x.view(x.shape))

    kernels = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is being replaced
        kernels.impl("max_pool3d_with_indices_backward", backward, backend)
    try:
        yield
    finally:
        del kernels  # which puts torch's own back


@contextmanager
def _explaining_refusals() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        kernel, found, _ = str(error).partition(" does not have a deterministic implementation")
        if not found:
            raise
        raise InputError(
            f"This network needs {kernel}, which torch cannot make deterministic. "
            "Set trainer.deterministic=warn."
        ) from None
