"""One non-local block, forward and backward, beside the plain equations and the peers.

    python benchmarks/block.py [--device cuda] [--parts plain peers] [--precisions bfloat16]

plain      at res4, and at res3 as the clip grows, beside the equations with every pair stored
peers      at each stage, beside mmcv and pytorchvideo, where they are installed
pairs      the concatenation beside the form that builds [θ, φ] for each pair; needs 16 GB
relatives  the four later blocks, beside timm's and mmcv's where they have them

In bfloat16 at res3, three quarters of a Gaussian block's time are matrix products at the
processor's limit. The peers round each attention score to bfloat16. nlnet first shifts large scores
towards 0, which costs a product but keeps them accurate. mmcv's concatenation has no backward pass
under torch 2.14.

MB is the peak of torch's own count of its tensors. memory.py measures resident memory.
"""

import copy
import itertools
from collections.abc import Iterator
from pathlib import Path

import measuring  # first: it sets the environment that torch reads
import torch
import torch.nn.functional as F
from measuring import Machine, Result, Step, print_table, times
from torch import Tensor, nn

from nlnet import NonLocalBlock
from nlnet.nn.block import use_plain_form
from nlnet.nn.equations import KINDS
from nlnet.nn.registry import build_block
from nlnet.options.early import RELATIVES

Shape = tuple[int, int, int, int, int]  # B, C, T, H, W
Growth = dict[tuple[str, int], dict[str, Result]]  # by kind and frames

PARTS = ("plain", "peers", "pairs", "relatives")
# ResNet-50's stages for a 32×224×224 clip. Res2 has a quarter of its frames, to spare time.
STAGES: dict[str, Shape] = {
    "res2": (1, 256, 2, 56, 56),
    "res3": (1, 512, 4, 28, 28),
    "res4": (2, 1024, 4, 14, 14),
    "res5": (2, 2048, 4, 7, 7),
}
FRAMES = (2, 4, 8, 16)  # at res3, which has one for every 8 of the clip
GPU_BATCH = 8  # times the CPU's


def awake(block: nn.Module) -> nn.Module:
    """Random weights throughout: a new block multiplies by zeros, which can be faster."""
    for parameter in block.parameters():
        nn.init.normal_(parameter, std=0.02)
    return block


def training_step(
    machine: Machine, block: nn.Module, shape: tuple[int, ...], *, last: bool = False
) -> Step:
    """Forward and backward, in the default memory layout or channels-`last`."""
    block.to(machine.device)
    x = torch.randn(shape, device=machine.device, dtype=machine.dtype).relu()
    x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x).requires_grad_()
    gradient = torch.randn_like(x)

    def step() -> None:
        with machine.autocast():
            z = block(x)
        z.backward(gradient)
        block.zero_grad()
        x.grad = None

    return step


def sized(machine: Machine, shape: Shape, frames: int | None = None) -> Shape:
    batch, channels, own_frames, height, width = shape
    return (
        batch * (GPU_BATCH if machine.is_gpu else 1),
        channels,
        frames or own_frames,
        height,
        width,
    )


def named(shape: Shape) -> str:
    return "×".join(map(str, shape))


def beside_plain(machine: Machine) -> Growth:
    growth: Growth = {}
    rows = []
    inputs = [("res4", None), *(("res3", frames) for frames in FRAMES)]
    for stage, frames in inputs:
        shape = sized(machine, STAGES[stage], frames)
        for kind in KINDS:
            ours = awake(NonLocalBlock(shape[1], kind, subsample="before", scale=True, norm="none"))
            plain = copy.deepcopy(ours)
            use_plain_form(plain)
            blocks = {"plain": plain, "nlnet": ours}
            steps = {k: training_step(machine, b, shape, last=True) for k, b in blocks.items()}
            results = machine.race(steps)
            old, new = results.values()
            if frames:
                growth[kind, frames] = results
            share = machine.share(steps["nlnet"], new)
            speed = times(old.seconds, new.seconds)
            rows.append([f"{stage}, {named(shape)}", kind, old.ms, new.ms, speed])
            rows[-1] += [old.mb, new.mb, share]
    print_table(
        "Beside the plain equations: channels-last, pooling before φ and g, no norm.",
        ["input", "kind", "plain ms", "nlnet ms", "speed", "plain MB", "nlnet MB", "share of rate"],
        rows,
    )

    short, long = FRAMES[-1] // 4, FRAMES[-1]
    print_table(
        f"Growth at res3, from {short} frames to {long}.",
        ["kind", "plain time", "nlnet time", "plain memory", "nlnet memory"],
        [[kind, *_growth(growth[kind, short], growth[kind, long])] for kind in KINDS],
    )
    return growth


def _growth(short: dict[str, Result], long: dict[str, Result]) -> list[str]:
    seconds = [times(long[name].seconds, short[name].seconds) for name in short]
    return seconds + [times(long[name].bytes, short[name].bytes) for name in short]


def beside_peers(machine: Machine) -> None:
    mmcv = measuring.import_peer("mmcv.cnn")
    video = measuring.import_peer("pytorchvideo.layers.nonlocal_net")

    def peers(channels: int) -> Iterator[tuple[str, str, str, nn.Module]]:
        """Each peer's name, kind, place of pooling and block."""
        # mmcv's concatenation changes a tensor in place and so has no backward pass.
        for kind in ("gaussian", "embedded_gaussian", "dot_product") if mmcv else ():
            norm = {"type": "BN3d"}
            yield "mmcv", kind, "after", mmcv.NonLocal3d(channels, True, mode=kind, norm_cfg=norm)
        names = {"embedded_gaussian": "softmax", "dot_product": "dot_product"} if video else {}
        for kind, name in names.items():
            sizes = {"dim_in": channels, "dim_inner": channels // 2, "pool_size": (1, 2, 2)}
            yield "pytorchvideo", kind, "before", video.create_nonlocal(**sizes, instantiation=name)

    rows = []
    for stage, shape in STAGES.items():
        shape = sized(machine, shape)
        for name, kind, subsample, peer in peers(shape[1]):
            ours = awake(NonLocalBlock(shape[1], kind, subsample=subsample, scale=True))
            old, new, last = machine.race(
                {
                    "peer": training_step(machine, awake(peer), shape),
                    "nlnet": training_step(machine, ours, shape),
                    "channels-last": training_step(machine, ours, shape, last=True),
                }
            ).values()
            speeds = [times(old.seconds, result.seconds) for result in (new, last)]
            rows.append([f"{stage}, {named(shape)}", kind, name, old.ms, *speeds, old.mb, new.mb])
    if rows:
        print_table(
            "Beside the peers: the default layout, each peer's own pooling, batch norm.",
            ["input", "kind", "peer", "peer ms", "speed", "channels-last", "peer MB", "nlnet MB"],
            rows,
        )


class PairedConcatenation(NonLocalBlock):
    """Eq. (5) in the usual way: θ and φ are repeated, joined, and passed through a convolution."""

    def forward(self, x: Tensor) -> Tensor:
        assert self.w_f is not None
        x_i, x_j = x.flatten(2).mT, F.max_pool3d(x, (1, 2, 2)).flatten(2).mT
        n, m = x_i.shape[1], x_j.shape[1]
        theta, phi = self.theta(x_i).mT[..., None], self.phi(x_j).mT[:, :, None]
        pairs = torch.cat([theta.repeat(1, 1, 1, m), phi.repeat(1, 1, n, 1)], dim=1)
        f = F.conv2d(pairs, self.w_f.view(1, -1, 1, 1)).relu().squeeze(1)
        return x + self.w_z(f / m @ self.g(x_j)).mT.reshape(x.shape)


def beside_pairs(machine: Machine) -> None:
    shape = STAGES["res3"]
    results = []
    for form in (PairedConcatenation, NonLocalBlock):
        block = awake(form(shape[1], "concatenation", subsample="before", norm="none"))
        step = training_step(machine, block, shape)
        results += machine.race({"": step}, slow=form is PairedConcatenation).values()
    old, new = results
    speed, memory = times(old.seconds, new.seconds), times(old.bytes, new.bytes)
    print_table(
        f"The concatenation at res3, {named(shape)}, in the default layout.",
        ["pairs ms", "nlnet ms", "speed", "pairs MB", "nlnet MB", "less memory"],
        [[old.ms, new.ms, speed, old.mb, new.mb, memory]],
    )


def relatives(machine: Machine) -> None:
    timm = measuring.import_peer("timm.layers")
    mmcv = measuring.import_peer("mmcv.cnn")

    def peers(kind: str, channels: int) -> Iterator[tuple[str, nn.Module]]:
        if timm and kind == "squeeze_excite":
            yield "timm", timm.SEModule(channels, rd_channels=channels // 16)
        if timm and kind == "global_context":
            yield "timm", timm.get_attn("gca")(channels, rd_channels=channels // 16)
        if mmcv and kind == "global_context":
            yield "mmcv", mmcv.ContextBlock(channels, 1 / 16)

    rows = []
    for stage, last in itertools.product(("res3", "res4", "res5"), (False, True)):
        batch, channels, frames, height, width = shape = sized(machine, STAGES[stage])
        image = (batch, channels, frames * height, width)  # the peers take only images
        for kind in RELATIVES:
            blocks = {"nlnet": build_block(kind, channels), **dict(peers(kind, channels))}
            steps = {
                k: training_step(machine, awake(b), image, last=last) for k, b in blocks.items()
            }
            results = machine.race(steps)
            new = results.pop("nlnet")
            speeds = [f"{times(old.seconds, new.seconds)} {name}" for name, old in results.items()]
            layout = "channels-last" if last else "default"
            rows.append([f"{stage}, {named(shape)}", layout, kind, new.ms, ", ".join(speeds)])
    print_table("The relatives.", ["input", "layout", "block", "nlnet ms", "speed"], rows)


def plot(growth: Growth, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5), layout="constrained")
    grid = figure.subplots(2, len(KINDS), sharex=True, sharey="row")
    clip_frames = [8 * frames for frames in FRAMES]
    styles = {"plain": "ko--", "nlnet": "C0o-"}
    for kind, (time_axes, memory_axes) in zip(KINDS, grid.T, strict=True):
        for name, style in styles.items():
            results = [growth[kind, frames][name] for frames in FRAMES]
            time_axes.plot(clip_frames, [1e3 * r.seconds for r in results], style, label=name)
            memory_axes.plot(clip_frames, [r.bytes / 1e6 for r in results], style)
        time_axes.set_title(kind.replace("_", " "))
    for axes in grid.flat:
        axes.set_xticks(clip_frames)
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
    grid[0, 0].set_ylabel("forward and backward, ms")
    grid[1, 0].set_ylabel("peak memory, MB")
    grid[0, 0].legend()
    figure.supxlabel("frames in the clip (one block at res3 of ResNet-50)", fontsize="medium")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = measuring.argument_parser(__doc__, PARTS, PARTS)
    parser.add_argument("--plot", type=Path, help="draw the plain part's growth to this file")
    arguments = parser.parse_args()
    if arguments.plot and "plain" not in arguments.parts:
        parser.error("--plot needs the part 'plain'.")
    for number, machine in enumerate(measuring.machines(arguments)):
        if "plain" in arguments.parts:
            growth = beside_plain(machine)
            if arguments.plot and number == 0:
                plot(growth, arguments.plot)
        if "peers" in arguments.parts:
            beside_peers(machine)
        if "pairs" in arguments.parts and number == 0:  # it is too slow to repeat
            beside_pairs(machine)
        if "relatives" in arguments.parts:
            relatives(machine)


if __name__ == "__main__":
    main()
