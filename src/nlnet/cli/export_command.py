"""`nlnet export`: write a checkpoint's network as a file to share, or as ONNX."""

import sys
from importlib.util import find_spec
from pathlib import Path

from nlnet.cli import using
from nlnet.cli.arguments import importing
from nlnet.container import limit_threads
from nlnet.errors import InputError

ONNX_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
_ABOUT = """Write a network without its training state, your paths or your videos' names.
A .safetensors file works in every nlnet command. A .onnx file has a free batch size, and is
checked against onnxruntime. That needs nlnet's extra [onnx]."""
_EXAMPLES = """examples:
  nlnet export runs/mine --out model.safetensors
  nlnet export runs/mine --out model.onnx"""


def main(arguments: list[str]) -> None:
    parser = using.parser_for("export", _ABOUT, _EXAMPLES)
    using.add_output(parser, "a .safetensors or .onnx file")
    given = using.parse(parser, arguments, [".safetensors", ".onnx"])
    export = _as_onnx if given.out.suffix.lower() == ".onnx" else _as_safetensors
    export(given.checkpoint, given.out)
    using.say(f"Wrote {given.out}.")


def _as_safetensors(source: str, path: Path) -> None:
    with importing():
        from nlnet.weights.checkpoint import read_checkpoint

    checkpoint = read_checkpoint(source)
    checkpoint.share(path)
    classes, plugins = len(checkpoint.class_names), ", ".join(checkpoint.spec.plugins)
    print(f"holds   the weights, the network's options, its clip and {classes} class names")
    print("lacks   any record of your videos, so its users must keep those out of their tests")
    if plugins:
        print(f"needs   {plugins}, which you must pass on yourself")


def _as_onnx(source: str, path: Path) -> None:
    if missing := [name for name in ONNX_PACKAGES if not find_spec(name)]:
        raise InputError(
            f"Writing ONNX needs nlnet's extra [onnx], since Python lacks {', '.join(missing)}. "
            f'In your clone of nlnet, run: {sys.executable} -m pip install -e ".[onnx]"'
        )
    with importing():
        from nlnet.inference.export import export_onnx
        from nlnet.weights.checkpoint import load_model

    limit_threads()
    model = load_model(source)
    difference, largest = export_onnx(model, path)
    frames, size = model.preprocessing.frames, model.preprocessing.test_size
    print(
        f"input   clips: normalised RGB, float32 [batch, 3, {frames}, {size}, {size}]\n"
        f"output  logits: float32 [batch, {model.spec.num_classes}]\n"
        f"check   onnxruntime is within {difference:.1e} of PyTorch, on logits up to {largest:.3g}"
    )
