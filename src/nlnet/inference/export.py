"""A network as an ONNX file, which is checked by running it."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor

from nlnet.errors import InputError
from nlnet.files import save_output
from nlnet.inference.views import finite
from nlnet.models.base import VideoModel
from nlnet.nn.block import use_plain_form
from nlnet.weights.sharing import describe

OPSET = 18
TOLERANCE = 1e-4  # times the largest logit, if that is above 1: float32's rounding is relative
TRACED_BATCH, CHECKED_BATCHES = 2, (1, 3)


@torch.no_grad()
def export_onnx(model: VideoModel, path: Path) -> tuple[float, float]:
    """Returns the largest difference of onnxruntime's logits, and the largest logit."""
    clips = _example_clips(model, max(CHECKED_BATCHES))
    expected = finite(torch.cat([model(clip[None]) for clip in clips]))

    plain = copy.deepcopy(model)
    use_plain_form(plain)  # the fast forms need operators that ONNX lacks
    with _exporting():
        program = torch.onnx.export(
            plain,
            (clips[:TRACED_BATCH],),
            input_names=["clips"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props.update({k: json.dumps(v) for k, v in describe(model).items()})
    contents = program.model_proto.SerializeToString()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # its own default ignores CPU limits
    session = onnxruntime.InferenceSession(contents, options, ["CPUExecutionProvider"])
    logits = [session.run(None, {"clips": clips[:batch].numpy()})[0] for batch in CHECKED_BATCHES]
    errors = torch.cat([torch.from_numpy(each) - expected[: len(each)] for each in logits])
    difference, largest = errors.abs().max().item(), expected.abs().max().item()
    allowed = TOLERANCE * max(largest, 1)
    if not difference <= allowed:
        raise InputError(
            f"onnxruntime's logits differ from PyTorch's by {difference:.1e}, where {allowed:.1e} "
            "is allowed, so nothing was written. Upgrade torch, onnxscript and onnxruntime."
        )
    save_output(path, contents)
    return difference, largest


def _example_clips(model: VideoModel, count: int) -> Tensor:
    """Smooth random colours. Noise in each pixel would average out to the same logits for all."""
    frames, size = model.preprocessing.frames, model.preprocessing.test_size
    coarse = torch.rand(count, 3, 4, 6, 6, generator=torch.Generator().manual_seed(0))
    pixels = 255 * F.interpolate(coarse, (frames, size, size), mode="trilinear")
    return model.preprocessing.normalise(pixels.movedim(1, -1).byte()).contiguous()


@contextmanager
def _exporting() -> Iterator[None]:
    """The exporter logs and warns about its own workings, and wraps a failure in pages of text."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"PyTorch cannot export this network to ONNX: {cause}") from error
    finally:
        logging.disable(before)
