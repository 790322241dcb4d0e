"""PySlowFast's names for the tensors of each network, in its own files and in Caffe2 pickles."""

from dataclasses import replace

from nlnet.weights.peers import caffe2
from nlnet.weights.peers.matching import Layout


def _residual(ours: str, pathway: int) -> dict[str, str]:
    theirs = f"s{{stage}}.pathway{pathway}_res{{index}}"
    return {
        f"{ours}.conv": theirs + ".branch2.{letter}",
        f"{ours}.bn": theirs + ".branch2.{letter}_bn",
        f"{ours}.downsample.0": f"{theirs}.branch1",
        f"{ours}.downsample.1": f"{theirs}.branch1_bn",
    }


_BLOCKS_AND_HEAD = {
    "non_local.res.theta": "s{stage}.pathway0_nonlocal{index}.conv_theta",
    "non_local.res.phi": "s{stage}.pathway0_nonlocal{index}.conv_phi",
    "non_local.res.g": "s{stage}.pathway0_nonlocal{index}.conv_g",
    "non_local.res.w_z": "s{stage}.pathway0_nonlocal{index}.conv_out",
    "non_local.res.norm": "s{stage}.pathway0_nonlocal{index}.bn",
    "head.fc": "head.projection",
}

RESNET = Layout(
    layers={
        "conv1": "s1.pathway0_stem.conv",
        "bn1": "s1.pathway0_stem.bn",
        **_residual("res", 0),
        **_BLOCKS_AND_HEAD,
    }
)

X3D = Layout(
    arch="x3d_m",
    stem=("conv1.space.weight",),
    layers={
        "conv1.space": "s1.pathway0_stem.conv_xy",
        "conv1.time": "s1.pathway0_stem.conv",
        "conv1.bn": "s1.pathway0_stem.bn",
        **_residual("res", 0),
        "res.excite.fc1": "s{stage}.pathway0_res{index}.branch2.se.fc1",
        "res.excite.fc2": "s{stage}.pathway0_res{index}.branch2.se.fc2",
        "clip_pool.conv5.0": "head.conv_5",
        "clip_pool.conv5.1": "head.conv_5_bn",
        "clip_pool.fc": "head.lin_5",
        **_BLOCKS_AND_HEAD,
    },
)

SLOWFAST = Layout(
    arch="slowfast_r50",
    stem=("conv1.fast.conv.weight",),
    layers={
        "conv1.slow.conv": "s1.pathway0_stem.conv",
        "conv1.slow.bn": "s1.pathway0_stem.bn",
        "conv1.fast.conv": "s1.pathway1_stem.conv",
        "conv1.fast.bn": "s1.pathway1_stem.bn",
        "res.lateral.0": "s{layer}_fuse.conv_f2s",
        "res.lateral.1": "s{layer}_fuse.bn",
        **_residual("res.slow", 0),
        **_residual("res.fast", 1),
        **_BLOCKS_AND_HEAD,
    },
)


def _slowfast_blobs() -> dict[str, str]:
    """The slow pathway has a ResNet's names, and the fast one has them after "t_"."""
    resnet = caffe2.LAYOUT.layers
    layers = {ours: resnet[ours] for ours in _BLOCKS_AND_HEAD}
    for pathway, prefix in {"slow": "", "fast": "t_"}.items():
        layers[f"conv1.{pathway}.conv"] = prefix + resnet["conv1"]
        layers[f"conv1.{pathway}.bn"] = prefix + resnet["bn1"]
        for part in ("conv", "bn", "downsample.0", "downsample.1"):
            layers[f"res.{pathway}.{part}"] = prefix + resnet[f"res.{part}"]
    # A lateral connection is named after the fast layer that it reads.
    sources = ("pool1", "res2_2_branch2c_bn", "res3_3_branch2c_bn", "res4_5_branch2c_bn")
    for stage, source in enumerate(sources, 2):
        layers[f"res{stage}.0.lateral.0"] = f"t_{source}_subsample"
        layers[f"res{stage}.0.lateral.1"] = f"t_{source}_subsample_bn"
    return layers


SLOWFAST_PICKLE = replace(
    SLOWFAST,
    layers=_slowfast_blobs(),
    join=caffe2.LAYOUT.join,
    training_state=caffe2.LAYOUT.training_state,
)
