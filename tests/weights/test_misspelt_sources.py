"""Weights that are named in a form that we do not read."""

import pytest

from nlnet.errors import InputError
from nlnet.weights.files import pinned
from nlnet.weights.pretrained import starting_checkpoint


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("resnet18.tv_in1k", "model.pretrained=timm/resnet18.tv_in1k."),
        ("vit_small_patch14_dinov2", "model.pretrained=timm/vit_small_patch14_dinov2.lvd142m."),
        ("https://huggingface.co/timm/resnet18.tv_in1k", "model.pretrained=timm/resnet18.tv_in1k."),
        ("hf-hub:timm/resnet18.tv_in1k", "model.pretrained=timm/resnet18.tv_in1k."),
        ("huggingface.co/ann/falls/blob/main/model.safetensors", "Write hf:ann/falls "),
        ("hf:https://hf.co/ann/falls", "Write hf:ann/falls "),
        ("https://example.invalid/weights.pth", "Download them"),
        ("gone.pth", "no such file"),
    ],
)
def test_the_message_says_what_to_write(source, remedy):
    with pytest.raises(InputError) as refusal:
        starting_checkpoint(pinned(source))
    assert remedy in str(refusal.value)
