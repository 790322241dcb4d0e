"""Small checkpoints whose non-local blocks are far from the identity, made without training."""

import torch

from nlnet.models.build import build_model
from nlnet.preprocessing import Preprocessing
from nlnet.weights.checkpoint import Checkpoint

CLIP = {"frames": 8, "stride": 2, "fps": None, "test_size": 48, "test_clips": 1, "test_crops": 1}
MODEL = {"depth": 10, "width": 4, "num_classes": 7, "nl": "embedded_gaussian", "nl_at": "res3"}


def write_checkpoint(path, *, clip=(), edit=None, origin=None, **options):
    """`clip` and `options` replace values of CLIP and MODEL. `edit(model)` sets weights."""
    torch.manual_seed(0)
    model = build_model(**MODEL | options).eval().requires_grad_(False)
    for parameter in [*model.non_local.parameters(), *model.head.parameters()]:
        parameter.normal_(std=0.4)
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.add_(torch.rand_like(buffer) / 5)
    if edit:
        edit(model)
    Checkpoint(
        spec=model.spec,
        preprocessing=Preprocessing(**CLIP | dict(clip)),
        class_names=[f"class {number}" for number in range(model.spec.num_classes)],
        state_dict=model.state_dict(),
        origin=origin or {},
    ).save(path)
    return path


def make_blurring(model):
    """Every layer averages its inputs, so that black gives 0 and a bright spot a symmetric hump."""
    for name, tensor in model.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            tensor.zero_()
        elif name.endswith(("weight", "running_var")):
            tensor.fill_(1 / tensor[0].numel())
