"""PySlowFast, facebookresearch/SlowFast. It saves torch files, but publishes Caffe2 pickles."""

from dataclasses import replace
from typing import Any

import yaml

from nlnet.errors import InputError
from nlnet.models.spec import STAGES, ModelSpec
from nlnet.preprocessing import Preprocessing
from nlnet.weights.peers import caffe2
from nlnet.weights.peers.choices import Choices
from nlnet.weights.peers.matching import Layout
from nlnet.weights.peers.reading import PeerFile

LAYOUT = Layout(
    layers={
        "conv1": "s1.pathway0_stem.conv",
        "bn1": "s1.pathway0_stem.bn",
        "res.conv": "s{stage}.pathway0_res{index}.branch2.{letter}",
        "res.bn": "s{stage}.pathway0_res{index}.branch2.{letter}_bn",
        "res.downsample.0": "s{stage}.pathway0_res{index}.branch1",
        "res.downsample.1": "s{stage}.pathway0_res{index}.branch1_bn",
        "non_local.res.theta": "s{stage}.pathway0_nonlocal{index}.conv_theta",
        "non_local.res.phi": "s{stage}.pathway0_nonlocal{index}.conv_phi",
        "non_local.res.g": "s{stage}.pathway0_nonlocal{index}.conv_g",
        "non_local.res.w_z": "s{stage}.pathway0_nonlocal{index}.conv_out",
        "non_local.res.norm": "s{stage}.pathway0_nonlocal{index}.bn",
        "head.fc": "head.projection",
    }
)

_KINDS = {"softmax": "embedded_gaussian", "dot_product": "dot_product"}
_HAS_POOL2 = {"c2d": "yes", "i3d": "yes", "c2d_nopool": "no", "i3d_nopool": "no", "2d": "no"}
# Settings that change the output but no shape, with the only value that our network has.
_FIXED = {
    "RESNET.STRIDE_1X1": False,
    "RESNET.SPATIAL_STRIDES": [[1], [2], [2], [2]],
    "RESNET.SPATIAL_DILATIONS": [[1], [1], [1], [1]],
    "DATA.REVERSE_INPUT_CHANNEL": False,
    "DETECTION.ENABLE": False,
}
_FIXED_IN_BLOCKS = {"NONLOCAL.GROUP": 1, "NONLOCAL.POOL": [1, 2, 2]}  # a value for each stage


def find_layout(file: PeerFile) -> Layout | None:
    return LAYOUT if LAYOUT.names_a_stem(file.weights) else caffe2.find_layout(file)


def describe(file: PeerFile, spec: ModelSpec, choices: Choices) -> tuple[ModelSpec, Preprocessing]:
    if spec.frozen_bn or spec.nl_norm == "none":
        raise InputError(
            f"{file.path} lacks batch norm, like the long-clip models of the authors' release, "
            "which PySlowFast cannot run. Use --from caffe2."
        )
    config = _stored_config(file)
    _check_config(config, spec, choices)

    stated_kind = _KINDS.get(config.get("NONLOCAL.INSTANTIATION", ""))
    kind = choices.kind(spec, stated=stated_kind, published=["embedded_gaussian"])
    frames = choices.settle("frames", stated=config.get("DATA.NUM_FRAMES"), published=[8])
    # Its one published C2D, a pickle without blocks, lacks the pool2 of all its training configs.
    published_c2d = spec.arch == "c2d" and not spec.places and caffe2.find_layout(file)
    pool2 = choices.settle(
        "pool2",
        stated=_HAS_POOL2.get(config.get("MODEL.ARCH", "")),
        published=["no" if published_c2d else "yes"],
        others=["yes", "no"],
    )
    spec = replace(
        spec,
        geometry="slowfast" if pool2 == "yes" else "slowfast_nopool",
        multi_label=config.get("MODEL.HEAD_ACT") == "sigmoid",
        # Multigrid training makes its head average the whole map.
        train_crop=None
        if config.get("MULTIGRID.SHORT_CYCLE")
        else config.get("DATA.TRAIN_CROP_SIZE", 224),
        nl=kind,
    )
    return spec, Preprocessing(
        frames=frames,
        stride=config.get("DATA.SAMPLING_RATE", 8),
        fps=config.get("DATA.TARGET_FPS", 30),
        test_size=config.get("DATA.TEST_CROP_SIZE", 256),
        test_clips=config.get("TEST.NUM_ENSEMBLE_VIEWS", 10),
        test_crops=config.get("TEST.NUM_SPATIAL_CROPS", 3),
        mean=tuple(config.get("DATA.MEAN", caffe2.MEAN)),
        std=tuple(config.get("DATA.STD", caffe2.STD)),
    )


def _stored_config(file: PeerFile) -> dict[str, Any]:
    """The YAML that it saves beside the weights, by dotted key. Empty if there is none."""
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


def _check_config(config: dict[str, Any], spec: ModelSpec, choices: Choices) -> None:
    for key, ours in _FIXED.items():
        if config.get(key, ours) != ours:
            raise choices.unsupported(key, config[key])
    stages = {STAGES.index(place.partition(".")[0]) for place in spec.places}
    for key, ours in _FIXED_IN_BLOCKS.items():
        # A stage's value may be given once, or for each pathway.
        values = [config[key][stage] for stage in stages] if key in config else []
        if any(ours not in (value, value[0]) for value in values):
            raise choices.unsupported(key, config[key])
