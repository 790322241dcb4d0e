"""Image modules as layers of a video network."""

from torch import Tensor, nn

from nlnet.models.shift import temporal_shift


def to_frames(clips: Tensor) -> Tensor:
    """[B, C, T, H, W] -> [B·T, C, H, W]. With channels last in memory, nothing is copied."""
    return clips.transpose(1, 2).flatten(0, 1)


def to_clips(frames: Tensor, length: int) -> Tensor:
    """[B·T, C, H, W] -> [B, C, T, H, W]. Vectors [B·T, C] become maps of 1×1."""
    maps = frames[:, :, None, None] if frames.dim() == 2 else frames
    return maps.unflatten(0, (-1, length)).transpose(1, 2)


class FrameShift:
    """A forward pre-hook that gives an image module its frames after a temporal shift."""

    length = 1  # of the clips that are passing through, which their frames alone do not tell

    def __call__(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return to_frames(temporal_shift(to_clips(inputs[0], self.length)))


class EachFrame(nn.Module):
    """Runs image modules, one after another, on each frame: [B, C, T, H, W] -> [B, C', T, H', W'].

    `shift` is the hook, if any, on modules within them.
    """

    def __init__(self, *modules: nn.Module, shift: FrameShift | None = None) -> None:
        super().__init__()
        self.image, self.shift = nn.Sequential(*modules), shift

    def forward(self, clips: Tensor) -> Tensor:
        if self.shift:
            self.shift.length = clips.shape[2]
        return to_clips(self.image(to_frames(clips)), clips.shape[2])
