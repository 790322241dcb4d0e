"""R3D, MC3 and R(2+1)D (Tran et al., CVPR 2018), with the keys of torchvision's weights.

torchvision's own classes would not fold their batch norms, which makes testing much slower on a
CPU, and one seed would give them other weights.
"""

from collections.abc import Iterator

from torch import Tensor, nn

from nlnet.models.base import Layers
from nlnet.models.resnet import ChannelsLastNet, conv
from nlnet.models.spec import STAGES, ModelSpec
from nlnet.models.speedups import conv_norm

TORCHVISION_NETS = ("r3d_18", "mc3_18", "r2plus1d_18")
KINETICS_MEAN = (0.43216, 0.394666, 0.37645)
KINETICS_STD = (0.22803, 0.22145, 0.216989)


class TorchvisionNet(ChannelsLastNet):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        if spec.arch == "r2plus1d_18":
            self.stem = Chain(*_unit(conv(3, 45, (1, 7), (1, 2))), *_unit(conv(45, 64, (3, 1))))
        else:
            self.stem = Chain(*_unit(conv(3, 64, (3, 7), (1, 2))))
        for number, channels in enumerate((64, 128, 256, 512), 1):
            time = 1 if spec.arch == "mc3_18" and number > 1 else 3
            factorised = spec.arch == "r2plus1d_18"
            first = Block(max(channels // 2, 64), channels, time, factorised)
            second = Block(channels, channels, time, factorised)
            self.add_module(f"layer{number}", nn.ModuleList([first, second]))

    def layers(self) -> Layers:
        yield "conv1", self.stem
        for number, stage in enumerate(STAGES, 1):
            for index, block in enumerate(self.get_submodule(f"layer{number}").children()):
                yield f"{stage}.{index}", block


class Block(nn.Module):
    """Two convolutions of time×3×3. A block that widens has a stride of 2 along its kernels."""

    def __init__(self, channels_in: int, channels: int, time: int, factorised: bool) -> None:
        super().__init__()
        space_stride = channels // channels_in
        time_stride = space_stride if time > 1 else 1
        # The width between a 1×3×3 and a 3×1×1 that gives them the parameters of a 3×3×3.
        middle = 27 * channels_in * channels // (9 * channels_in + 3 * channels)

        def kernel(channels_in: int, t: int, s: int) -> nn.Module:
            if not factorised:
                return conv(channels_in, channels, (time, 3), (t, s))
            in_space = _unit(conv(channels_in, middle, (1, 3), (1, s)))
            return nn.Sequential(*in_space, conv(middle, channels, (3, 1), (t, 1)))

        first = kernel(channels_in, time_stride, space_stride)
        self.conv1 = Chain(first, nn.BatchNorm3d(channels), nn.ReLU(inplace=True))
        self.conv2 = Chain(kernel(channels, 1, 1), nn.BatchNorm3d(channels))
        self.downsample = Chain()
        if channels != channels_in:
            projection = conv(channels_in, channels, (1, 1), (time_stride, space_stride))
            self.downsample = Chain(projection, nn.BatchNorm3d(channels))

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x)).add_(self.downsample(x)).relu_()


def _unit(layer: nn.Conv3d) -> tuple[nn.Module, ...]:
    return layer, nn.BatchNorm3d(layer.out_channels), nn.ReLU(inplace=True)


class Chain(nn.Sequential):
    """Modules in order, however they are nested. Each convolution runs with the norm after it."""

    def forward(self, x: Tensor) -> Tensor:
        modules = _leaves(self)
        for module in modules:
            x = conv_norm(module, next(modules), x) if isinstance(module, nn.Conv3d) else module(x)
        return x


def _leaves(modules: nn.Sequential) -> Iterator[nn.Module]:
    for module in modules:
        yield from _leaves(module) if isinstance(module, nn.Sequential) else [module]
