"""PySlowFast, facebookresearch/SlowFast. It saves torch files, but publishes Caffe2 pickles."""

from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from nlnet.errors import InputError
from nlnet.models.spec import RESNETS, STAGES, ModelSpec
from nlnet.models.x3d import X3D_NETS
from nlnet.preprocessing import Preprocessing
from nlnet.weights.peers import caffe2
from nlnet.weights.peers.choices import Choices
from nlnet.weights.peers.matching import Layout
from nlnet.weights.peers.reading import PeerFile
from nlnet.weights.peers.slowfast_names import RESNET, SLOWFAST, SLOWFAST_PICKLE, X3D

Config = dict[str, Any]  # by dotted key


class Clip(NamedTuple):
    stride: int
    crop: int = 224
    test_size: int = 256


# The published clips, by their frames. X3D's are those of XS, S and M.
_RESNET_CLIPS = {8: Clip(8)}
_SLOWFAST_CLIPS = {32: Clip(2)}
_X3D_CLIPS = {4: Clip(12, 160, 182), 13: Clip(6, 160, 182), 16: Clip(5)}

_KINDS = {"softmax": "embedded_gaussian", "dot_product": "dot_product"}
_HAS_POOL2 = {"c2d": "yes", "i3d": "yes", "c2d_nopool": "no", "i3d_nopool": "no", "2d": "no"}
# Settings that change the output but no shape, with the only value that our networks have.
_FIXED = {
    "RESNET.STRIDE_1X1": False,
    "DATA.REVERSE_INPUT_CHANNEL": False,
    "DETECTION.ENABLE": False,
}
_FIXED_BY_STAGE = {"RESNET.SPATIAL_STRIDES": (1, 2, 2, 2), "RESNET.SPATIAL_DILATIONS": (1, 1, 1, 1)}
_FIXED_IN_BLOCKS = {"NONLOCAL.GROUP": 1, "NONLOCAL.POOL": [1, 2, 2]}  # a value for each stage


def find_layout(file: PeerFile) -> Layout | None:
    # The ResNets come last, since the others have their stem's names too.
    layouts = (SLOWFAST, SLOWFAST_PICKLE, X3D, RESNET, caffe2.LAYOUT)
    return next((layout for layout in layouts if layout.names_a_stem(file.weights)), None)


def describe(file: PeerFile, spec: ModelSpec, choices: Choices) -> tuple[ModelSpec, Preprocessing]:
    if spec.frozen_bn or spec.nl_norm == "none":
        raise InputError(
            f"{file.path} lacks batch norm, like the long-clip models of the authors' release, "
            "which PySlowFast cannot run. Use --from caffe2."
        )
    config = _stored_config(file)
    _check_config(config, spec, choices)

    # The kind of block in its published configs, and their clips.
    if spec.arch in RESNETS:
        kind, clips = "embedded_gaussian", _RESNET_CLIPS
    else:
        kind, clips = "dot_product", _X3D_CLIPS if spec.arch in X3D_NETS else _SLOWFAST_CLIPS
    stated_kind = _KINDS.get(config.get("NONLOCAL.INSTANTIATION", ""))
    kind = choices.kind(spec, stated=stated_kind, published=[kind])
    frames = choices.settle("frames", stated=config.get("DATA.NUM_FRAMES"), published=list(clips))
    clip = clips.get(frames, clips[max(clips)])
    crop = config.get("DATA.TRAIN_CROP_SIZE", clip.crop)

    if spec.arch in X3D_NETS:
        spec = replace(spec, arch="x3d_m" if crop >= 224 else "x3d_s")
    else:
        if spec.arch in RESNETS:
            spec = replace(spec, geometry=_geometry(file, spec, config, choices))
        else:
            alpha = _alpha(spec, config, choices)
            spec = replace(spec, arch_options=spec.arch_options | {"alpha": alpha})
        if config.get("MULTIGRID.SHORT_CYCLE"):
            crop = None  # multigrid training makes these heads average the whole map

    multi_label = config.get("MODEL.HEAD_ACT") == "sigmoid"
    return replace(spec, multi_label=multi_label, train_crop=crop, nl=kind), Preprocessing(
        frames=frames,
        stride=config.get("DATA.SAMPLING_RATE", clip.stride),
        fps=config.get("DATA.TARGET_FPS", 30),
        test_size=config.get("DATA.TEST_CROP_SIZE", clip.test_size),
        test_clips=config.get("TEST.NUM_ENSEMBLE_VIEWS", 10),
        test_crops=config.get("TEST.NUM_SPATIAL_CROPS", 3),
        mean=tuple(config.get("DATA.MEAN", caffe2.MEAN)),
        std=tuple(config.get("DATA.STD", caffe2.STD)),
    )


def _geometry(file: PeerFile, spec: ModelSpec, config: Config, choices: Choices) -> str:
    # Its one published C2D, a pickle without blocks, lacks the pool2 of all its training configs.
    published_c2d = spec.arch == "c2d" and not spec.places and caffe2.find_layout(file)
    pool2 = choices.settle(
        "pool2",
        stated=_HAS_POOL2.get(config.get("MODEL.ARCH", "")),
        published=["no" if published_c2d else "yes"],
        others=["yes", "no"],
    )
    return "slowfast" if pool2 == "yes" else "slowfast_nopool"


def _alpha(spec: ModelSpec, config: Config, choices: Choices) -> int:
    """Only the 8×8 model has lateral kernels of 7. With blocks it has 5, as 4×16 does."""
    published = [4] if spec.arch_options["lateral_kernel"] == 7 else [4, 8]
    return choices.settle("alpha", published, stated=config.get("SLOWFAST.ALPHA"), others=[4, 8])


def _stored_config(file: PeerFile) -> Config:
    """The YAML that it saves beside the weights. Empty if there is none."""
    text = file.contents.get("cfg")
    if not isinstance(text, str):
        return {}
    try:
        sections = yaml.safe_load(text).items()
    except (yaml.YAMLError, AttributeError):
        raise InputError(
            f"The config stored in {file.path} is not PySlowFast's YAML. "
            "Save the file again without its 'cfg' entry."
        ) from None
    return {
        f"{section}.{key}": value
        for section, values in sections
        if isinstance(values, dict)
        for key, value in values.items()
    }


def _check_config(config: Config, spec: ModelSpec, choices: Choices) -> None:
    for key, ours in _FIXED.items():
        if config.get(key, ours) != ours:
            raise choices.unsupported(key, config[key])
    for key, by_stage in _FIXED_BY_STAGE.items():
        for pathways, value in zip(config.get(key, ()), by_stage, strict=False):
            if set(pathways) != {value}:
                raise choices.unsupported(key, config[key])

    stages = {STAGES.index(place.partition(".")[0]) for place in spec.places}
    if stages and spec.arch in X3D_NETS:
        stages = {0}  # it gives every stage the first one's values
    for key, in_blocks in _FIXED_IN_BLOCKS.items():
        # A stage's value may be given once, or for each pathway.
        values = [config[key][stage] for stage in stages] if key in config else []
        if any(in_blocks not in (value, value[0]) for value in values):
            raise choices.unsupported(key, config[key])
