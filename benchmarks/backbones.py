"""Each backbone beside the library that it comes from: a training step with SGD, and inference.

    python benchmarks/backbones.py [--device cuda] [--parts tsm slow slowfast x3d transformers ...]

A peer is timed as its library builds it, and again with channels last in memory, as ours run.
The transformers have only their first three layers, since all their layers are alike.
"""

import copy
from collections.abc import Iterator

import measuring  # first: it sets the environment that torch reads
import timm
import torch
import torchvision
import transformers
from measuring import Machine, print_table, times
from network import inference_step, training_step
from torch import Tensor, nn

from nlnet import build_model
from nlnet.models.slowfast import slow_frames
from nlnet.models.torchvision_nets import TORCHVISION_NETS

PARTS = ("tsm", "slow", "slowfast", "x3d", "transformers", "timm", "torchvision")
TIMM = ("resnet18", "resnet50_clip", "convnext_tiny", "mobilenetv3_large_100")
CLASSES, FRAMES, GPU_CLIPS = 400, 8, 8
CLIPS = {"slowfast": (32, 224), "x3d": (13, 160), "torchvision": (16, 112)}  # frames and size


class OnFrames(nn.Module):
    """An image classifier on each frame, with its logits averaged."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, clips: Tensor) -> Tensor:
        return self.net(clips.transpose(1, 2).flatten(0, 1)).unflatten(0, (len(clips), -1)).mean(1)


class OnPathways(nn.Module):
    """pytorchvideo's SlowFast leaves the choice of slow frames to its caller."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, clips: Tensor) -> Tensor:
        return self.net([clips[:, :, slow_frames(clips.shape[2], alpha=4)], clips])


class OnTokens(nn.Module):
    """An encoder of transformers, with a linear layer on the mean of its tokens."""

    def __init__(self, net: transformers.PreTrainedModel, **arguments: bool) -> None:
        super().__init__()
        self.net, self.arguments = net, arguments
        self.fc = nn.Linear(net.config.hidden_size, CLASSES)

    def forward(self, clips: Tensor) -> Tensor:
        pixels = clips.transpose(1, 2)
        if isinstance(self.net, transformers.XCLIPVisionModel):
            pixels = pixels.flatten(0, 1)
        tokens = self.net(pixels, **self.arguments).last_hidden_state
        return self.fc(tokens.reshape(len(clips), -1, tokens.shape[-1]).mean(1))


def transformer_pairs() -> Iterator[tuple[str, nn.Module, nn.Module]]:
    short = {"num_hidden_layers": 3}
    xclip = transformers.XCLIPVisionModel(transformers.XCLIPVisionConfig(**short))
    videomae = transformers.VideoMAEModel(transformers.VideoMAEConfig(num_frames=FRAMES, **short))
    vjepa2 = transformers.VJEPA2Model(transformers.VJEPA2Config(crop_size=224, **short))
    del vjepa2.predictor
    peers = OnTokens(xclip), OnTokens(videomae), OnTokens(vjepa2, skip_predictor=True)
    for arch, peer in zip(("xclip", "videomae", "vjepa2"), peers, strict=True):
        yield f"{arch} (transformers)", peer, build_model(arch, arch_options=short)


def shift(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """The usual way: copy three slices into zeros."""
    x = inputs[0].unflatten(0, (-1, FRAMES))
    y, part = torch.zeros_like(x), x.shape[2] // 8
    y[:, :-1, :part] = x[:, 1:, :part]
    y[:, 1:, part : 2 * part] = x[:, :-1, part : 2 * part]
    y[:, :, 2 * part :] = x[:, :, 2 * part :]
    return y.flatten(0, 1)


def awake(model: nn.Module) -> nn.Module:
    """With no batch norm whose scale starts at 0, since zeros can be faster."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm3d):
            nn.init.ones_(layer.weight)
    return model


def pairs(part: str) -> Iterator[tuple[str, nn.Module, nn.Module]]:
    """A name, the peer's network and ours."""
    if part == "tsm":
        for depth in (18, 34, 50):
            net = torchvision.models.get_model(f"resnet{depth}", num_classes=CLASSES)
            for block in (*net.layer1, *net.layer2, *net.layer3, *net.layer4):
                block.conv1.register_forward_pre_hook(shift)
            yield f"TSM R{depth} (torchvision's ResNet)", OnFrames(net), build_model("tsm", depth)
    if part == "slow" and (hub := measuring.import_peer("pytorchvideo.models.hub.resnet")):
        yield "slow-only R50 (pytorchvideo)", hub.slow_r50(), build_model("slow", 50)
    if part == "slowfast" and (hub := measuring.import_peer("pytorchvideo.models.hub.slowfast")):
        peer = OnPathways(hub.slowfast_r50())
        yield "SlowFast R50 (pytorchvideo)", peer, awake(build_model("slowfast_r50"))
    if part == "x3d" and (hub := measuring.import_peer("pytorchvideo.models.hub.x3d")):
        yield "X3D-S (pytorchvideo)", hub.x3d_s(), awake(build_model("x3d_s"))
    if part == "transformers":
        yield from transformer_pairs()
    for name in TIMM if part == "timm" else ():
        peer = OnFrames(timm.create_model(name, num_classes=CLASSES))
        yield f"{name} (timm)", peer, build_model("timm", arch_options={"network": name})
    for name in TORCHVISION_NETS if part == "torchvision" else ():
        yield f"{name} (torchvision)", torchvision.models.get_model(name), build_model(name)


def with_channels_last(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
        if isinstance(layer, nn.Conv3d):
            layer.to(memory_format=torch.channels_last_3d)
    return model


def compare(machine: Machine, part: str) -> None:
    frames, size = CLIPS.get(part, (FRAMES, 224))
    count, rows = GPU_CLIPS if machine.is_gpu else 2, []
    clips = torch.randn(count, 3, frames, size, size, device=machine.device)
    for name, peer, ours in pairs(part):
        models = peer, with_channels_last(peer), ours.use_fastest_layout()
        for work, make in {"training": training_step, "inference": inference_step}.items():
            steps = [make(machine, model.to(machine.device), clips) for model in models]
            old, tuned, new = machine.race(dict(zip("abc", steps, strict=True))).values()
            speeds = [times(each.seconds, new.seconds) for each in (old, tuned)]
            rows.append([name, work, old.ms, tuned.ms, new.ms, *speeds, old.mb, new.mb])
    header = ["network (peer)", "work", "peer ms", "channels last ms", "nlnet ms", "speed"]
    header += ["against channels last", "peer MB", "nlnet MB"]
    if rows:
        print_table(f"On clips of {count}×{frames}×{size}×{size}.", header, rows)


def main() -> None:
    arguments = measuring.argument_parser(__doc__, PARTS, PARTS).parse_args()
    for machine in measuring.machines(arguments):
        for part in arguments.parts:
            compare(machine, part)


if __name__ == "__main__":
    main()
