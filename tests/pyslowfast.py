"""Stand-ins for PySlowFast's SlowFast and X3D checkpoints: its names and formats, seeded values.

Nothing here comes from nlnet. weights/pytorchvideo_outputs.py runs the same tensors in its peer.
"""

import pickle
import re
import zlib
from typing import NamedTuple

import numpy as np
import torch
import yaml

CLASSES = 6
FIVE_BLOCKS = ((3, 1), (3, 3), (4, 1), (4, 3), (4, 5))  # each after (stage, residual block)


class Case(NamedTuple):
    network: str
    frames: int
    crop: int
    test_size: int
    alpha: int = 4
    kernel: int = 7  # of the lateral connections
    width: int = 8
    blocks: tuple = ()
    kind: str = "dot_product"


CASES = {
    "slowfast_8x8": Case("slowfast", 32, 224, 256),
    "slowfast_4x16": Case("slowfast", 32, 224, 256, alpha=8, kernel=5),
    "slowfast_nln_8x8": Case("slowfast", 32, 224, 256, kernel=5, blocks=FIVE_BLOCKS),
    "slowfast_wide": Case("slowfast", 16, 64, 96, width=64, blocks=((4, 4),), kind="softmax"),
    "x3d_s": Case("x3d", 13, 160, 182),
    "x3d_m": Case("x3d", 16, 224, 256),
    "x3d_small_clips": Case("x3d", 5, 64, 96, blocks=((4, 9),)),
}


def _norm(name, channels):
    fields = ("weight", "bias", "running_mean", "running_var")
    shapes = {f"{name}.{field}": (channels,) for field in fields}
    return shapes | {f"{name}.num_batches_tracked": ()}


def _conv(name, channels_in, channels, t=1, k=1, *, norm=None):
    """With the batch norm `norm`, whose name is usually the convolution's and "_bn"."""
    kernel = {f"{name}.weight": (channels, channels_in, t, k, k)}
    return kernel | _norm(norm or f"{name}_bn", channels)


def _with_bias(name, channels_in, channels):
    return {f"{name}.weight": (channels, channels_in, 1, 1, 1), f"{name}.bias": (channels,)}


def _slowfast(case):
    width, shapes = case.width, {}
    for pathway, (channels, t) in enumerate([(width, 1), (width // 8, 5)]):
        stem = f"s1.pathway{pathway}_stem"
        shapes |= _conv(f"{stem}.conv", 3, channels, t, 7, norm=f"{stem}.bn")
    slow_in, stage_channels = width, {}
    for stage, depth in zip((2, 3, 4, 5), (3, 4, 6, 3), strict=True):
        fast_in, fuse = slow_in // 8, f"s{stage - 1}_fuse"
        shapes |= _conv(f"{fuse}.conv_f2s", fast_in, 2 * fast_in, case.kernel, norm=f"{fuse}.bn")
        slow = stage_channels[stage] = width * 2**stage
        pathways = [(slow_in + 2 * fast_in, slow, 3 if stage > 3 else 1), (fast_in, slow // 8, 3)]
        for pathway, (first_in, channels, t) in enumerate(pathways):
            shapes |= _conv(f"s{stage}.pathway{pathway}_res0.branch1", first_in, channels)
            for index in range(depth):
                branch, inner = f"s{stage}.pathway{pathway}_res{index}.branch2", channels // 4
                shapes |= _conv(f"{branch}.a", channels if index else first_in, inner, t)
                shapes |= _conv(f"{branch}.b", inner, inner, 1, 3)
                shapes |= _conv(f"{branch}.c", inner, channels)
        slow_in = slow
    return shapes, stage_channels, 36 * width


def _x3d():
    shapes = {"s1.pathway0_stem.conv_xy.weight": (24, 3, 1, 3, 3)}
    shapes |= _conv("s1.pathway0_stem.conv", 1, 24, 5, norm="s1.pathway0_stem.bn")
    # Residual blocks, and the channels into the stage, out of it, inside it and in its squeeze.
    stages = {
        2: (3, 24, 24, 54, 8),
        3: (5, 24, 48, 108, 8),
        4: (11, 48, 96, 216, 16),
        5: (7, 96, 192, 432, 32),
    }
    for stage, (depth, first_in, channels, inner, squeezed) in stages.items():
        shapes |= _conv(f"s{stage}.pathway0_res0.branch1", first_in, channels)
        for index in range(depth):
            branch = f"s{stage}.pathway0_res{index}.branch2"
            shapes |= _conv(f"{branch}.a", channels if index else first_in, inner)
            shapes |= _conv(f"{branch}.b", 1, inner, 3, 3)
            shapes |= _conv(f"{branch}.c", inner, channels)
            if index % 2 == 0:
                shapes |= _with_bias(f"{branch}.se.fc1", inner, squeezed)
                shapes |= _with_bias(f"{branch}.se.fc2", squeezed, inner)
    shapes |= _conv("head.conv_5", 192, 432) | {"head.lin_5.weight": (2048, 432, 1, 1, 1)}
    return shapes, {stage: sizes[2] for stage, sizes in stages.items()}, 2048


def tensors(case):
    """The `model_state`, under PySlowFast's names."""
    shapes, stage_channels, features = _x3d() if case.network == "x3d" else _slowfast(case)
    for stage, index in case.blocks:
        block, channels = f"s{stage}.pathway0_nonlocal{index}", stage_channels[stage]
        for layer in ("theta", "phi", "g"):
            shapes |= _with_bias(f"{block}.conv_{layer}", channels, channels // 2)
        shapes |= _with_bias(f"{block}.conv_out", channels // 2, channels)
        shapes |= _norm(f"{block}.bn", channels)
    shapes |= {"head.projection.weight": (CLASSES, features), "head.projection.bias": (CLASSES,)}
    return {name: torch.from_numpy(_values(name, shape)) for name, shape in shapes.items()}


def _values(name, shape):
    """They depend on the name alone, and keep activations near 1."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    if not shape:
        return np.zeros((), np.int64)
    if len(shape) > 1:
        values = random.standard_normal(shape) * (1.3 / np.prod(shape[1:])) ** 0.5
    elif name.endswith(("bias", "running_mean")):
        values = random.standard_normal(shape) * 0.1
    elif re.search(r"nonlocal\d+\.bn\.weight", name):
        values = random.uniform(0.01, 0.02, shape)
    elif name.endswith("c_bn.weight"):
        values = random.uniform(0.2, 0.4, shape)
    else:
        values = random.uniform(0.8, 1.2, shape)
    return values.astype(np.float32)


def clip(frames, size):
    """A normalised input, [1, 3, frames, size, size], whose frames and regions all differ."""
    random = np.random.RandomState(0)
    coarse = random.standard_normal((1, 3, frames, 8, 8)).repeat(32, 3).repeat(32, 4)
    fine = random.standard_normal((1, 3, frames, size, size))
    return torch.from_numpy(coarse[..., :size, :size] + 0.5 * fine).float()


def config(case):
    """The part of PySlowFast's stored config that bears on the output."""
    pathways = 1 if case.network == "x3d" else 2
    return {
        "DATA": {
            "NUM_FRAMES": case.frames,
            "SAMPLING_RATE": 3,
            "TRAIN_CROP_SIZE": case.crop,
            "TEST_CROP_SIZE": case.test_size,
        },
        "MODEL": {"ARCH": case.network},
        "NONLOCAL": {"INSTANTIATION": case.kind, "GROUP": [[1] * pathways] * 4},
        "RESNET": {"SPATIAL_STRIDES": [[stride] * pathways for stride in (1, 2, 2, 2)]},
        "SLOWFAST": {"ALPHA": case.alpha},
    }


def write_pyth(case, path, stored_config=None):
    contents = {"epoch": 195, "model_state": tensors(case), "optimizer_state": {"state": {}}}
    torch.save(contents | ({"cfg": yaml.dump(stored_config)} if stored_config else {}), path)
    return path


_BLOB_NAMES = [
    (r"^s1_fuse", "t_pool1_subsample"),
    (r"^s2_fuse", "t_res2_2_branch2c_bn_subsample"),
    (r"^s3_fuse", "t_res3_3_branch2c_bn_subsample"),
    (r"^s4_fuse", "t_res4_5_branch2c_bn_subsample"),
    (r"\.conv_f2s", ""),
    (r"^(s\d\.pathway)1", r"t_\g<1>0"),
    (r"s1\.pathway0_stem\.conv", "conv1"),
    (r"s1\.pathway0_stem", "res_conv1"),
    (r"s(\d)\.pathway0_res", r"res\1_"),
    (r"s(\d)\.pathway0_nonlocal", r"nonlocal_conv\1_"),
    (r"branch2\.", "branch2"),
    (r"\.conv_", "_"),
    (r"^head\.projection", "pred"),
    (r"bn\.weight", "bn_s"),
    (r"\.weight", "_w"),
    (r"\.bias", "_b"),
    (r"\.running_mean", "_rm"),
    (r"\.running_var", "_riv"),
    (r"\.", "_"),
]


def blob_name(name):
    for pattern, replacement in _BLOB_NAMES:
        name = re.sub(pattern, replacement, name)
    return name


def write_pickle(case, path):
    """As Caffe2 saved SlowFast, with some of its training state."""
    blobs = {blob_name(name): t.numpy() for name, t in tensors(case).items() if t.dim()}
    blobs["t_conv1_w_momentum"] = np.zeros_like(blobs["t_conv1_w"])
    blobs |= {"lr": np.array(1e-4, np.float32), "model_iter": 60000}
    path.write_bytes(pickle.dumps({"blobs": blobs}, protocol=2))
    return path
