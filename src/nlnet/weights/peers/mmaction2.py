"""MMAction2, open-mmlab/mmaction2."""

import re
from dataclasses import replace

from nlnet.models.spec import ModelSpec
from nlnet.preprocessing import Preprocessing
from nlnet.weights.peers.choices import SAME_SHAPES, Choices
from nlnet.weights.peers.matching import Layout
from nlnet.weights.peers.reading import PeerFile

_RESIDUAL = "backbone.layer{layer}.{index}"
_BLOCK = f"{_RESIDUAL}.non_local_block"
_LAYERS = {
    "conv1": "backbone.conv1.conv",
    "bn1": "backbone.conv1.bn",
    "res.conv": _RESIDUAL + ".conv{n}.conv",
    "res.bn": _RESIDUAL + ".conv{n}.bn",
    "res.downsample.0": f"{_RESIDUAL}.downsample.conv",
    "res.downsample.1": f"{_RESIDUAL}.downsample.bn",
    "non_local.res.theta": f"{_BLOCK}.theta.conv",
    "non_local.res.phi": f"{_BLOCK}.phi.conv",
    "non_local.res.g": f"{_BLOCK}.g.conv",
    "non_local.res.w_f": f"{_BLOCK}.concat_project.conv",
    "non_local.res.w_z": f"{_BLOCK}.conv_out.conv",
    "non_local.res.norm": f"{_BLOCK}.conv_out.bn",
    "head.fc": "cls_head.fc_cls",
}
# With subsampling, φ and g are each the first of two layers.
_SUBSAMPLED = {f"non_local.res.{layer}": f"{_BLOCK}.{layer}.0.conv" for layer in ("phi", "g")}

# Settings that change the output but no shape, with the only value that our network has.
_FIXED = {"style": "pytorch"}
_FIXED_IN_3D = {"conv1_stride_t": "2", "pool1_stride_t": "2", "with_pool2": "True"}


def find_layout(file: PeerFile) -> Layout | None:
    layers = _LAYERS | _SUBSAMPLED if _subsamples(file) else _LAYERS
    layout = Layout(
        layers=layers, may_lack_block_norm=True, may_lack_embeddings=True, may_lack_w_z_bias=True
    )
    return layout if layout.names_a_stem(file.weights) else None


def describe(file: PeerFile, spec: ModelSpec, choices: Choices) -> tuple[ModelSpec, Preprocessing]:
    config = _stored_config(file)
    stem = file.weights["backbone.conv1.conv.weight"]
    image_kernels = stem is not None and stem.dim() == 4  # its C2D is built from a 2D ResNet
    for key, ours in (_FIXED if image_kernels else _FIXED | _FIXED_IN_3D).items():
        if (value := _setting(config, key)) not in (None, ours):
            raise choices.unsupported(key, value)

    stated_kind = _setting(config, "mode", "|".join(SAME_SHAPES))
    kind = choices.kind(spec, stated=stated_kind, published=SAME_SHAPES)
    if image_kernels:
        backbone = _setting(config, "type", "C2D|ResNet")
        stated_pool2 = {"C2D": "yes", "ResNet": "no"}.get(backbone or "")
        pool2 = choices.settle("pool2", stated=stated_pool2, published=["yes", "no"])
        geometry = "mmaction2_c2d" if pool2 == "yes" else "mmaction2_c2d_nopool"
        lengths = [8, 16] if pool2 == "yes" else [8]
    else:
        choices.settle("pool2", published=["yes"])
        geometry, lengths = "mmaction2", [32]
    frames = choices.settle("frames", stated=_number(config, "clip_len"), published=lengths)

    spec = replace(
        spec,
        geometry=geometry,
        train_crop=224,
        nl=kind,
        nl_subsample="after" if _subsamples(file) or not spec.places else "none",
        # Its block scales unless a config turns that off, as all the published ones do.
        nl_scale="non_local_cfg" in config and _setting(config, "use_scale") != "False",
    )
    return spec, Preprocessing(
        frames=frames,
        stride=_number(config, "frame_interval") or max(64 // frames, 1),  # clips span 64 frames
        fps=None,
        test_size=224 if image_kernels else 256,
        test_clips=10,
        test_crops=3,
    )


def _subsamples(file: PeerFile) -> bool:
    return any(".non_local_block.g.0." in name for name in file.weights)


def _stored_config(file: PeerFile) -> str:
    """The Python text that it saves beside the weights. Empty if there is none."""
    meta = file.contents.get("meta")
    texts = [meta.get("cfg"), meta.get("config")] if isinstance(meta, dict) else []
    text = next((text for text in texts if isinstance(text, str)), "")
    return re.sub(r"#.*", "", text)


def _setting(config: str, key: str, pattern: str = r"\w+") -> str | None:
    """The value of `key=value`, if the config has just one. The text is searched, never run."""
    values = set(re.findall(rf"\b{key}=['\"]?({pattern})\b", config))
    return values.pop() if len(values) == 1 else None


def _number(config: str, key: str) -> int | None:
    value = _setting(config, key, r"[1-9]\d*")
    return int(value) if value else None
