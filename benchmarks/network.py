"""Whole networks: a training step with SGD, and inference.

    python benchmarks/network.py [--device cuda] [--parts peers blocks] [--precisions bfloat16]

peers     C2D and I3D ResNet-50 beside pytorchvideo's, where it is installed
blocks    I3D ResNet-50 with five blocks, beside none and beside plain blocks in the default layout
long      that network as the clip grows, with and without activation checkpointing
compile   that network under torch.compile; only when named, since compiling takes minutes
"""

import copy

import measuring  # first: it sets the environment that torch reads
import torch
import torch.nn.functional as F
from measuring import Machine, Step, print_table, times
from torch import Tensor, nn

from nlnet import build_model
from nlnet.models.base import VideoModel
from nlnet.nn.block import use_plain_form
from nlnet.nn.equations import KINDS

PARTS = ("peers", "blocks", "long", "compile")
WIDTH, SIZE = 64, 224
GPU_CLIPS = 8  # the paper's batch for one GPU


def ours(machine: Machine, arch: str = "i3d", **options: object) -> VideoModel:
    """As training runs it, except that the blocks start awake: zeros can be faster."""
    with machine.device:
        model = build_model(arch, 50, width=WIDTH, nl_at=5, **options)
    for block in model.non_local.values():
        nn.init.constant_(block.norm.weight, 0.1)
    return model.to(memory_format=torch.channels_last_3d)


class PlainNetwork(nn.Module):
    """The same network with plain blocks, in the default memory layout."""

    def __init__(self, model: VideoModel) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
        use_plain_form(self.model)

    def forward(self, clips: Tensor) -> Tensor:
        x = self.model.bn1(self.model.conv1(clips)).relu_()
        for _, layer in list(self.model.with_blocks(self.model.layers()))[1:]:
            x = layer(x)
        return self.model.head(x)


def random_clips(machine: Machine, clips: int, frames: int) -> Tensor:
    """In the default layout, so nlnet's change of layout is part of its time."""
    clips = GPU_CLIPS if machine.is_gpu else clips
    return torch.randn(clips, 3, frames, SIZE, SIZE, device=machine.device)


def training_step(machine: Machine, model: nn.Module, clips: Tensor) -> Step:
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    for parameter in model.parameters():  # made now, so that no step counts it as its own memory
        optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    labels = torch.zeros(len(clips), dtype=torch.long, device=machine.device)
    model.train()

    def step() -> None:
        with machine.autocast():
            loss = F.cross_entropy(model(clips), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def inference_step(machine: Machine, model: nn.Module, clips: Tensor) -> Step:
    model.eval()

    def step() -> None:
        with torch.no_grad(), machine.autocast():
            model(clips)

    return step


def named(clips: Tensor) -> str:
    return f"{len(clips)}×{clips.shape[2]}×{SIZE}×{SIZE}"


def beside_peers(machine: Machine) -> None:
    hub = measuring.import_peer("pytorchvideo.models.hub.resnet")
    if hub is None:
        return
    clips, rows = random_clips(machine, 2, 8), []
    for arch in ("c2d", "i3d"):
        peer = getattr(hub, f"{arch}_r50")().to(machine.device)
        models = {"peer": peer, "nlnet": ours(machine, arch, geometry="slowfast")}
        for work, make_step in {"training": training_step, "inference": inference_step}.items():
            steps = {name: make_step(machine, model, clips) for name, model in models.items()}
            old, new = machine.race(steps).values()
            speed, share = times(old.seconds, new.seconds), machine.share(steps["nlnet"], new)
            rows.append([f"{arch.upper()} R50", work, old.ms, new.ms, speed, old.mb, new.mb, share])
    print_table(
        f"Beside pytorchvideo, both in {machine.precision}, on clips of {named(clips)}.",
        ["network", "work", "peer ms", "nlnet ms", "speed", "peer MB", "nlnet MB", "share of rate"],
        rows,
    )


def cost_of_blocks(machine: Machine) -> None:
    clips = random_clips(machine, 1, 32)
    kinds = KINDS if machine.is_gpu else ["embedded_gaussian"]
    models: dict[str, nn.Module] = {"none": ours(machine)}
    models |= {kind: ours(machine, nl=kind) for kind in kinds}
    plain = "plain embedded_gaussian, default layout"
    models[plain] = PlainNetwork(models["embedded_gaussian"])
    steps = {name: training_step(machine, model, clips) for name, model in models.items()}
    results = machine.race(steps)
    rows = []
    for name, result in results.items():
        added = f"{result.seconds / results['none'].seconds - 1:+.0%}"
        speed = times(results[plain].seconds, result.seconds)
        rows.append([name, result.ms, added, speed, result.mb, machine.share(steps[name], result)])
    print_table(
        f"A training step of I3D R50 with five blocks, on clips of {named(clips)}.",
        ["blocks", "ms", "beside none", "speed beside plain", "MB", "share of rate"],
        rows,
    )


def long_clips(machine: Machine) -> None:
    model = ours(machine, nl="embedded_gaussian")
    checkpointed = copy.deepcopy(model)
    checkpointed.checkpoint_activations = True
    rows = []
    for frames in (32, 128):
        clips = random_clips(machine, 1, frames)
        models = {"kept": model, "checkpointed": checkpointed}
        steps = {name: training_step(machine, each, clips) for name, each in models.items()}
        old, new = machine.race(steps, slow=True).values()
        rows.append([named(clips), old.ms, new.ms, old.mb, new.mb, times(old.bytes, new.bytes)])
    print_table(
        "A training step of I3D R50 with five embedded Gaussian blocks.",
        ["clips", "ms", "checkpointed ms", "MB", "checkpointed MB", "less memory"],
        rows,
    )


def compiled(machine: Machine) -> None:
    clips, model = random_clips(machine, 1, 32), ours(machine, nl="embedded_gaussian")
    models = {"eager": model, "compiled": torch.compile(model, fullgraph=True)}
    steps = {name: training_step(machine, each, clips) for name, each in models.items()}
    steps["compiled"]()
    old, new = machine.race(steps).values()
    print_table(
        f"A training step of I3D R50 with five embedded Gaussian blocks, on {named(clips)}.",
        ["ms", "compiled ms", "speed", "MB", "compiled MB"],
        [[old.ms, new.ms, times(old.seconds, new.seconds), old.mb, new.mb]],
    )


def main() -> None:
    arguments = measuring.argument_parser(__doc__, PARTS, PARTS[:-1]).parse_args()
    parts = (beside_peers, cost_of_blocks, long_clips, compiled)
    for machine in measuring.machines(arguments):
        for name, part in zip(PARTS, parts, strict=True):
            if name in arguments.parts:
                part(machine)


if __name__ == "__main__":
    main()
