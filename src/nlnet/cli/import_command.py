"""`nlnet import`: convert another codebase's checkpoint."""

import argparse
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

from nlnet.cli.arguments import importing, parser_for, user_path
from nlnet.errors import InputError
from nlnet.files import check_output, writing
from nlnet.nn.options import KINDS

_KINDS = ("none", *KINDS)
_EXAMPLES = """examples:
  nlnet import --from slowfast --classes kinetics400.txt I3D_NLN_8x8_R50.pkl i3d_nl.ckpt
  nlnet import --from slowfast --alpha 8 SLOWFAST_4x16_R50.pkl slowfast.ckpt
  nlnet import --from caffe2 --frames 32 i3d_nonlocal_32x2_IN_pretrain_400k.pkl i3d_nl.ckpt
  nlnet import --from mmaction2 --nl dot_product i3d_nl_dot_product.pth i3d_nl.ckpt"""


def main(arguments: list[str]) -> None:
    given = _parser().parse_args(arguments)
    if not given.input.is_file():
        raise InputError(f"{given.input}: no such file. Give the checkpoint to convert, then OUT.")
    check_output(given.output, "OUT", ())
    if given.output.suffix == ".safetensors":
        raise InputError(f"{given.output} would be a torch file. End its name in .ckpt.")
    names = _read_class_names(given.classes) if given.classes else None

    with importing():
        from nlnet.options.compose import recipes_adapt_to
        from nlnet.weights.peers.convert import convert

    settings = {name: getattr(given, name) for name in ("nl", "frames", "pool2", "alpha")}
    checkpoint = convert(given.input, given.source, **settings)
    if names is not None:
        if len(names) != checkpoint.spec.num_classes:
            raise InputError(
                f"--classes {given.classes} has {len(names)} names, but {given.input} has "
                f"{checkpoint.spec.num_classes} classes. Give one name a line, with no header."
            )
        checkpoint = replace(checkpoint, class_names=names)
    with writing(given.output):
        checkpoint.save(given.output)

    clip, origin, classes = checkpoint.preprocessing, checkpoint.origin, checkpoint.class_names
    rate = f" at {clip.fps:g} fps" if clip.fps else ""
    reasons = "; ".join(f"{key} from {reason}" for key, reason in origin["settled_by"].items())
    arch = checkpoint.spec.arch
    model = f"model=checkpoint model.arch={arch}" if recipes_adapt_to(arch) else "model=checkpoint"
    print(
        f"Network:  {checkpoint.spec}\n"
        f"Clip:     {clip.frames} frames, stride {clip.stride}{rate}\n"
        f"Test:     {clip.test_clips} clips × {clip.test_crops} crops of {clip.test_size} pixels\n"
        f"Colours:  RGB, mean {clip.mean}, std {clip.std}\n"
        f"Classes:  {len(classes)}, {classes[0]!r} to {classes[-1]!r}"
        f"{'' if names else ' (--classes FILE names them)'}\n"
        f"Settings: {reasons}\n"
        f"Tensors:  all {origin['tensors_used']} used; "
        f"{origin['training_state_skipped']} entries of training state skipped\n"
        f"Wrote {given.output}. To fine-tune it:\n"
        f"  nlnet train data=folder data.root=videos/ recipe=finetune {model} "
        f"model.pretrained={shlex.quote(str(given.output))}"
    )


def _parser() -> argparse.ArgumentParser:
    parser = parser_for(
        "import",
        "Convert a C2D, I3D, SlowFast or X3D checkpoint, so that it computes what its\n"
        "source did. The network and the blocks' places are read from the tensors. If the file\n"
        "cannot tell --nl, --frames, --pool2 or --alpha, the import asks for them.\n"
        "No code in the file is run.",
        _EXAMPLES,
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
        "--pool2", choices=("yes", "no"), help="whether time is pooled after res2; 'no' for nopool"
    )
    parser.add_argument(
        "--alpha",
        type=int,
        metavar="N",
        help="SlowFast's fast frames to each slow one: 4 for 8x8, and 8 for 4x16",
    )
    parser.add_argument(
        "--classes",
        type=user_path,
        metavar="FILE",
        help="class names, one a line, in label order; without it, classes are 0, 1, 2 and so on",
    )
    parser.add_argument(
        "input",
        type=user_path,
        metavar="IN",
        help="a pickle or torch file, also in a gzip or tar",
    )
    parser.add_argument("output", type=user_path, metavar="OUT", help="the new nlnet checkpoint")
    return parser


def _read_class_names(path: Path) -> list[str]:
    from nlnet.data.sources.annotations import numbered_lines, read_text

    names = [name for _, name in numbered_lines(read_text(path))]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--classes {path} repeats {repeated[0]!r}. Give each class its own name.")
    return names
