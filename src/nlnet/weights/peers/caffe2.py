"""The authors' release, facebookresearch/video-nonlocal-net."""

from dataclasses import replace

from nlnet.models.spec import ModelSpec
from nlnet.preprocessing import Preprocessing
from nlnet.weights.peers.choices import Choices
from nlnet.weights.peers.matching import Layout
from nlnet.weights.peers.reading import PeerFile

MEAN, STD = (0.45,) * 3, (0.225,) * 3

# Frames to (stride, geometry). The long clips are those of the models with frozen batch norm.
_SHORT_CLIPS = {8: (8, "caffe2_8"), 32: (2, "caffe2_32")}
_LONG_CLIPS = {32: (4, "caffe2_32x4"), 128: (1, "caffe2_128")}

# Despite its name, "riv" is the variance and not its inverse.
_SUFFIXES = {"weight": "w", "bias": "b", "running_mean": "rm", "running_var": "riv"}


def _blob(layer: str, field: str) -> str:
    if layer.endswith("_bn") and field == "weight":
        return f"{layer}_s"
    return f"{layer}_{_SUFFIXES.get(field, field)}"


LAYOUT = Layout(
    layers={
        "conv1": "conv1",
        "bn1": "res_conv1_bn",
        "res.conv": "res{stage}_{index}_branch2{letter}",
        "res.bn": "res{stage}_{index}_branch2{letter}_bn",
        "res.downsample.0": "res{stage}_{index}_branch1",
        "res.downsample.1": "res{stage}_{index}_branch1_bn",
        "non_local.res.theta": "nonlocal_conv{stage}_{index}_theta",
        "non_local.res.phi": "nonlocal_conv{stage}_{index}_phi",
        "non_local.res.g": "nonlocal_conv{stage}_{index}_g",
        "non_local.res.w_z": "nonlocal_conv{stage}_{index}_out",
        "non_local.res.norm": "nonlocal_conv{stage}_{index}_bn",
        "head.fc": "pred",
    },
    join=_blob,
    training_state=r".+_momentum|lr|model_iter",
    may_lack_statistics=True,
    may_lack_block_norm=True,
)


def find_layout(file: PeerFile) -> Layout | None:
    is_slowfast = "t_conv1_w" in file.weights  # which only PySlowFast published
    return LAYOUT if LAYOUT.names_a_stem(file.weights) and not is_slowfast else None


def describe(file: PeerFile, spec: ModelSpec, choices: Choices) -> tuple[ModelSpec, Preprocessing]:
    kind = choices.kind(spec, published=["embedded_gaussian"])
    clips = _LONG_CLIPS if spec.frozen_bn else _SHORT_CLIPS
    frames = choices.settle("frames", published=list(clips))
    choices.settle("pool2", published=["yes"])
    stride, geometry = clips[frames]
    spec = replace(spec, geometry=geometry, train_crop=224, nl=kind)
    clip = Preprocessing(
        frames=frames, stride=stride, fps=None, test_size=256, test_clips=10, test_crops=3
    )
    return spec, replace(clip, mean=MEAN, std=STD)
