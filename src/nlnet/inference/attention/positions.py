"""Where in a clip each position of a feature map lies: the centre of its receptive field."""

import re
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nlnet.models.base import VideoModel
from nlnet.models.streams import map_of


class Axis(NamedTuple):
    """Evenly spaced positions along time, height or width. Pixel k has its centre at k."""

    length: int
    first: float = 0
    step: float = 1

    @property
    def centres(self) -> np.ndarray:
        return self.first + self.step * np.arange(self.length)

    def to(self, length: int, first: float, step: float) -> "Axis":
        """Other positions, with `first` and `step` counted in these."""
        return Axis(length, self.first + self.step * first, self.step * step)

    def cells(self, length: int) -> "Axis":
        """The middles of equal parts. Pooling pairs drops an odd last position."""
        size = 2 if length == self.length // 2 else self.length / length
        return self.to(length, (size - 1) / 2, size)

    def in_original(self, crop_start: int, scale: float) -> "Axis":
        """These positions of a crop, in the pixels of a frame `scale` times the resized one."""
        # Resizing keeps the frame's edges in place, and they lie half a pixel outside the centres.
        return Axis(self.length, (crop_start + self.first + 0.5) * scale - 0.5, self.step * scale)


@torch.inference_mode(False)  # where torch would show the operations under other names
@torch.no_grad()
def layer_axes(model: VideoModel, place: str, shape: tuple[int, int, int]) -> list[Axis]:
    """The positions of a layer's output along T, H and W, for clips of this shape."""
    x = torch.zeros(1, 3, *shape, device=next(model.parameters()).device)
    with _StrideTracker(shape) as tracker:
        for name, layer in model.layers():
            x = layer(x)
            if name == place:
                break
    return [tracker.axis(dim, map_of(x).shape[dim]) for dim in (-3, -2, -1)]


class _StrideTracker(TorchDispatchMode):
    """Follows the strides and padding of what a backbone runs, however its modules are nested.

    An axis is known by its length. After any other change of length, such as a reshape into
    patches, the positions are taken to be equal parts of the clip.
    """

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.shape = shape
        self.known = {(dim, shape[dim]): Axis(shape[dim]) for dim in (-3, -2, -1)}

    def axis(self, dim: int, length: int) -> Axis:
        return self.known.get((dim, length)) or Axis(self.shape[dim]).cells(length)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = op(*args, **kwargs or {})
        for dim, (first, step) in _moves(op.__name__, args).items():
            length = (output[0] if isinstance(output, tuple) else output).shape[dim]
            self.known[dim, length] = self.axis(dim, args[0].shape[dim]).to(length, first, step)
        return output


def _moves(name: str, args: Any) -> dict[int, tuple[float, int]]:
    """For each axis that an operation moves: where its first output lies, and the stride."""
    if re.match(r"(constant|reflection|replication)_pad", name):
        return {-1 - k: (-before, 1) for k, before in enumerate(args[1][:6:2])}
    if name == "slice.Tensor" and len(args) == 5 and args[0].ndim == 5 and args[1] in (2, 3, 4):
        return {args[1] - 5: (args[2] or 0, args[4])}  # as in x[:, :, ::2]
    if name == "convolution.default" and args[0].ndim > 3 and not args[6]:
        kernel, (stride, padding, dilation) = args[1].shape[2:], args[3:6]
    elif pool := re.match(r"(max|avg)_pool(\d)d", name):
        given = dict(enumerate(args))
        kernel, stride, padding = np.resize(args[1], int(pool[2])), given.get(2), given.get(3, 0)
        stride, dilation = stride or kernel, given.get(4, 1) if pool[1] == "max" else 1
    else:
        return {}
    firsts = np.multiply(dilation, np.subtract(kernel, 1)) / 2 - padding
    return dict(enumerate(np.broadcast(firsts, stride), -len(kernel)))
