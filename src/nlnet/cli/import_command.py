"""`nlnet import`: convert another codebase's checkpoint."""

import argparse
import os
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nlnet.errors import InputError
from nlnet.files import check_output, writing

if TYPE_CHECKING:
    from nlnet.weights.checkpoint import Checkpoint

_KINDS = ("none", "gaussian", "embedded_gaussian", "dot_product", "concatenation")
_EXAMPLES = """examples:
  nlnet import --from slowfast --classes kinetics400.txt I3D_NLN_8x8_R50.pkl i3d_nl.ckpt
  nlnet import --from caffe2 --frames 32 i3d_nonlocal_32x2_IN_pretrain_400k.pkl i3d_nl.ckpt
  nlnet import --from mmaction2 --nl dot_product i3d_nl_dot_product.pth i3d_nl.ckpt"""


def main(arguments: list[str]) -> None:
    given = _parser().parse_args(arguments)
    _check_paths(given.input, given.output)
    names = _read_class_names(given.classes) if given.classes else None

    from nlnet.weights.peers.convert import convert

    checkpoint = convert(
        given.input, given.source, nl=given.nl, frames=given.frames, pool2=given.pool2
    )
    if names is not None:
        if len(names) != checkpoint.spec.num_classes:
            raise InputError(
                f"--classes {given.classes} has {len(names)} names, but {given.input} has "
                f"{checkpoint.spec.num_classes} classes. Give one name a line, with no header."
            )
        checkpoint = replace(checkpoint, class_names=names)
    with writing(given.output):
        checkpoint.save(given.output)

    print(_summary(checkpoint, named=names is not None))
    print(
        f"Wrote {given.output}. To fine-tune it:\n"
        "  nlnet train data=folder data.root=videos/ recipe=finetune model=checkpoint "
        f"model.pretrained={shlex.quote(str(given.output))}"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nlnet import",
        description="Convert a C2D or I3D checkpoint, so that it computes what its source did.\n"
        "--nl, --frames and --pool2 are asked for where the file cannot tell.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--from",
        dest="source",
        required=True,
        choices=("caffe2", "slowfast", "mmaction2"),
        help="the codebase that published or trained the model; caffe2 is the authors' release",
    )
    parser.add_argument("--nl", choices=_KINDS, metavar="KIND", help="one of: %(choices)s")
    parser.add_argument("--frames", type=int, metavar="N", help="the frames in a training clip")
    parser.add_argument(
        "--pool2",
        choices=("yes", "no"),
        help="whether time is pooled after res2; 'no' for the models named nopool",
    )
    parser.add_argument(
        "--classes", type=_path, metavar="FILE", help="class names, one a line, in label order"
    )
    parser.add_argument("input", type=_path, metavar="IN", help="their checkpoint")
    parser.add_argument("output", type=_path, metavar="OUT", help="ours, a new file")
    return parser


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _check_paths(source: Path, target: Path) -> None:
    if not source.is_file():
        raise InputError(f"{source}: no such file. Give the checkpoint to convert, then OUT.")
    check_output(target, "OUT", ())
    if target.suffix == ".safetensors":
        raise InputError(f"{target} would be a torch file. End its name in .ckpt.")


def _read_class_names(path: Path) -> list[str]:
    from nlnet.data.sources.annotations import numbered_lines, read_text

    names = [name for _, name in numbered_lines(read_text(path))]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--classes {path} repeats {repeated[0]!r}. Give each class its own name.")
    return names


def _summary(checkpoint: "Checkpoint", *, named: bool) -> str:
    spec, clip, origin = checkpoint.spec, checkpoint.preprocessing, checkpoint.origin
    reasons = origin["settled_by"]
    frozen = ", frozen batch norm" if spec.frozen_bn else ""
    rate = f" at {clip.fps:g} fps" if clip.fps else ""
    names = checkpoint.class_names
    rows = {
        "network": f"{spec.arch.upper()} ResNet-{spec.depth}{frozen}",
        "geometry": f"{spec.geometry} (pool2 from {reasons['pool2']})",
        "blocks": f"{spec.nl} (from {reasons['nl']}) after {', '.join(spec.places)}"
        if spec.places
        else "none",
        "clip": f"{clip.frames} frames (from {reasons['frames']}), stride {clip.stride}{rate}",
        "test": f"{clip.test_clips} clips × {clip.test_crops} crops of {clip.test_size} pixels",
        "colours": f"RGB, mean {clip.mean}, std {clip.std}",
        "classes": f"{len(names)}, {names[0]!r} to {names[-1]!r}"
        + ("" if named else " (--classes FILE names them)"),
        "tensors": f"all {origin['tensors_used']} used; "
        f"{origin['training_state_skipped']} entries of training state skipped",
    }
    return "\n".join(f"{label:<9} {text}" for label, text in rows.items())
