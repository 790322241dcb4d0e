"""Insertion into other libraries' networks."""

import copy

import pytest
import timm
import torch
from torch.testing import assert_close
from torchvision import models
from torchvision.models.video.resnet import BasicBlock, BasicStem, Conv3DSimple, VideoResNet

from inserted import assert_blocks_follow, blocks_of, wake
from nlnet import build_model, insert_non_local


def test_torchvision_resnet():
    model, images = models.resnet18(), torch.randn(2, 3, 48, 48)
    with pytest.raises(ValueError, match=r"Near names: layer3\.1, layer3\.0"):
        insert_non_local(model, "layer3.4", example_input=images)
    with pytest.raises(ValueError, match="runs 2 times"):
        insert_non_local(model, "layer3.0.relu", example_input=images)
    assert_blocks_follow(model, ["bn1", "layer2", "layer3.0"], images, subsample="after")


def test_torchvision_video_resnet():
    model = VideoResNet(BasicBlock, [Conv3DSimple] * 4, [1, 1, 1, 1], BasicStem)  # a short r3d_18
    assert_blocks_follow(model, ["stem", "layer2.0"], torch.randn(1, 3, 4, 16, 16), extent="time")


@pytest.mark.slow
def test_mask_rcnn():
    """The paper's COCO setting: one block before the last residual block of res4."""
    model = models.detection.maskrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=3,
        min_size=64,
        max_size=96,
        rpn_post_nms_top_n_train=4,
        rpn_post_nms_top_n_test=4,
        box_detections_per_img=2,
    )
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):  # or untrained features grow until every box is empty
            torch.nn.init.constant_(parameter, 0.1)
    images = [torch.rand(3, 64, 64), torch.rand(3, 48, 72)]
    assert_blocks_follow(model, ["backbone.body.layer3.4"], images)
    (block,) = blocks_of(model)
    assert block.channels == 1024

    target = {
        "boxes": torch.tensor([[8.0, 8, 40, 40]]),
        "labels": torch.tensor([1]),
        "masks": torch.ones(1, 64, 64, dtype=torch.uint8),
    }
    loss = sum(model.train()(images[:1], [target]).values())
    (gradient,) = torch.autograd.grad(loss, block.theta.weight)
    assert 0 < gradient.norm() < torch.inf


@pytest.mark.parametrize(("feature_cls", "prefix"), [("list", ""), ("hook", "body.")])
def test_timm_feature_extractors(feature_cls, prefix):
    model = timm.create_model("test_resnet", features_only=True, feature_cls=feature_cls)
    assert_blocks_follow(model, [f"{prefix}layer2", f"{prefix}layer3.0"], torch.randn(1, 3, 64, 64))


def test_timm_runs_the_block_under_activation_checkpointing():
    """It then steps through layer2 without calling it."""
    model, images = timm.create_model("test_resnet").eval(), torch.randn(1, 3, 64, 64)
    baseline = copy.deepcopy(model)
    expected = wake(insert_non_local(model, "layer2", example_input=images))(images)
    model.set_grad_checkpointing()
    assert_close(model(images), expected)
    assert not torch.allclose(expected, baseline(images))


def test_timm_vision_transformer():
    model, images = timm.create_model("test_vit", img_size=32), torch.randn(2, 3, 32, 32)
    with pytest.raises(ValueError, match="channel_axis=-1"):
        insert_non_local(model, "blocks.1", example_input=images)
    assert_blocks_follow(model, ["blocks.1"], images, channel_axis=-1)


def test_our_own_network():
    model, clips = build_model("c2d", 10, width=8), torch.randn(1, 3, 8, 32, 32)
    with pytest.raises(ValueError, match="name one of the layers"):
        insert_non_local(model, "res3", example_input=clips)
    assert_blocks_follow(model, ["res3.0"], clips)
