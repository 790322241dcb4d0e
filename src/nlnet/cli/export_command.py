"""`nlnet export`: write a checkpoint's network as ONNX."""

from nlnet.cli import using

_EXAMPLES = """example:
  nlnet export runs/mine --out model.onnx"""


def main(arguments: list[str]) -> None:
    about = "Write a network as ONNX, with a free batch size, and check it against onnxruntime."
    parser = using.parser_for("export", about, _EXAMPLES)
    using.add_output(parser, "a .onnx file")
    given = using.parse(parser, arguments, [".onnx"])

    from nlnet.inference.export import export_onnx
    from nlnet.weights.checkpoint import load_model

    model = load_model(given.checkpoint)
    difference, largest = export_onnx(model, given.out)
    frames, size = model.preprocessing.frames, model.preprocessing.test_size
    print(
        f"input   clips: normalised RGB, float32 [batch, 3, {frames}, {size}, {size}]\n"
        f"output  logits: float32 [batch, {model.spec.num_classes}]\n"
        f"check   onnxruntime is within {difference:.1e} of PyTorch, on logits up to {largest:.3g}"
    )
    using.say(f"Wrote {given.out}.")
