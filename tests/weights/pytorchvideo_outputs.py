"""Writes pytorchvideo_outputs.json: what pytorchvideo computes from the stand-ins' tensors.

    PYTHONPATH=tests python tests/weights/pytorchvideo_outputs.py

It needs pytorchvideo 0.1.5, which the tests do not.
"""

import json
import re
from pathlib import Path

import torch
from pytorchvideo.layers.nonlocal_net import create_nonlocal
from pytorchvideo.models.hub.slowfast import slowfast_r50
from pytorchvideo.models.hub.x3d import x3d_m, x3d_s
from pytorchvideo.models.slowfast import create_slowfast
from pytorchvideo.models.x3d import create_x3d
from torch import nn

from pyslowfast import CASES, CLASSES, clip, tensors

# From PySlowFast's names to pytorchvideo's.
BOTH = [
    (r"\.branch1\.", ".branch1_conv."),
    (r"\.branch1_bn", ".branch1_norm"),
    (r"branch2\.([abc])_bn", r"branch2.norm_\1"),
    (r"branch2\.([abc])\.", r"branch2.conv_\1."),
    (r"^s(\d)", lambda match: f"blocks.{int(match[1]) - 1}"),
    (r"_nonlocal(\d+)", r"_res\1.non_local"),
    (r"\.bn\.", ".norm."),
]
X3D = [
    (r"pathway0_stem\.conv\.", "conv.conv_xy."),  # it has these two names the other way round
    (r"pathway0_stem\.conv_xy", "conv.conv_t"),
    (r"pathway0_stem\.", ""),
    (r"pathway0_res", "res_blocks."),
    (r"norm_b", "norm_b.0"),
    (r"se\.fc1", "norm_b.1.block.0"),
    (r"se\.fc2", "norm_b.1.block.2"),
    (r"head\.conv_5_bn", "blocks.5.pool.pre_norm"),
    (r"head\.conv_5", "blocks.5.pool.pre_conv"),
    (r"head\.lin_5", "blocks.5.pool.post_conv"),
    (r"head\.projection", "blocks.5.proj"),
]
SLOWFAST = [
    (r"pathway(\d)_stem", r"multipathway_blocks.\1"),
    (r"pathway(\d)_res", r"multipathway_blocks.\1.res_blocks."),
    (r"_fuse", ".multipathway_fusion"),
    (r"conv_f2s", "conv_fast_to_slow"),
    (r"head\.projection", "blocks.6.proj"),
]


def network(case):
    if case.network == "x3d":
        model = create_x3d(
            input_clip_length=case.frames, input_crop_size=case.crop, model_num_class=CLASSES
        )
        # PySlowFast has a batch norm on this shortcut, which pytorchvideo leaves out.
        model.blocks[1].res_blocks[0].branch1_norm = nn.BatchNorm3d(24)
    else:
        side = case.crop // 32
        model = create_slowfast(
            slowfast_fusion_conv_kernel_size=(case.kernel, 1, 1),
            slowfast_fusion_conv_stride=(case.alpha, 1, 1),
            stem_dim_outs=(case.width, case.width // 8),
            model_num_class=CLASSES,
            head_pool_kernel_sizes=[(case.frames // step, side, side) for step in (case.alpha, 1)],
            head_activation=nn.Softmax,  # at each position, as in PySlowFast
        )
    for stage, index in case.blocks:
        layers = model.blocks[stage - 1]
        block = getattr(layers, "multipathway_blocks", [layers])[0].res_blocks[index]
        channels = block.branch2.conv_c.out_channels
        block.non_local = create_nonlocal(
            dim_in=channels, dim_inner=channels // 2, pool_size=(1, 2, 2), instantiation=case.kind
        )
        block.register_forward_hook(lambda block, _, y: block.non_local(y))

    state = {}
    for name, tensor in tensors(case).items():
        for pattern, replacement in BOTH + (X3D if case.network == "x3d" else SLOWFAST):
            name = re.sub(pattern, replacement, name)
        state[name] = tensor
    model.load_state_dict(state)
    return model.eval()


@torch.no_grad()
def log_probabilities(model, case, size):
    x = clip(case.frames, size)
    if case.network == "slowfast":  # PySlowFast's loader chooses the slow pathway's frames so
        x = [x[:, :, torch.linspace(0, case.frames - 1, case.frames // case.alpha).long()], x]
    return [round(value, 6) for value in model(x)[0].log().tolist()]


def main():
    outputs = {}
    for make in (slowfast_r50, x3d_s, x3d_m):
        outputs[f"{make.__name__} parameters"] = sum(p.numel() for p in make().parameters())
    for name, case in CASES.items():
        model = network(case)
        for size in (case.crop, case.test_size):
            outputs[f"{name} at {size}"] = log_probabilities(model, case, size)
    lines = ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in outputs.items())
    Path(__file__).with_suffix(".json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
