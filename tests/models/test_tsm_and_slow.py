import zlib

import pytest
import torch
import torchvision

from nlnet import build_model, load_imagenet
from nlnet.models.build import summarise
from nlnet.models.shift import temporal_shift
from nlnet.models.spec import ModelSpec

# What pytorchvideo 0.1.5's slow_r50 gives for `seeded_slow`.
PYTORCHVIDEO_LOGITS = [-102.2573, -39.9771, -20.59461, 11.10383, -29.25674, 52.43204]


def shift_by_loop(x):
    y, (_, channels, frames, _, _) = torch.zeros_like(x), x.shape
    for c in range(channels):
        offset = 1 if c < channels // 8 else -1 if c < 2 * (channels // 8) else 0
        for t in range(frames):
            if 0 <= t + offset < frames:
                y[:, c, t] = x[:, c, t + offset]
    return y


@pytest.mark.parametrize(("channels", "frames"), [(16, 5), (27, 2), (8, 1), (4, 3)])
def test_the_shift_and_its_gradient_are_a_plain_loops(channels, frames):
    x = torch.randn(2, channels, frames, 3, 2, requires_grad=True)
    ours, theirs, weights = temporal_shift(x), shift_by_loop(x), torch.randn_like(x)
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(y, x, weights)[0] for y in (ours, theirs)))


@pytest.mark.parametrize("depth", [34, 50])
@torch.no_grad()
def test_tsm_is_an_image_resnet_with_a_shift_in_its_residual_branches(depth, tmp_path):
    def shift(_, inputs):
        clips = inputs[0].unflatten(0, (2, 3)).transpose(1, 2)
        return shift_by_loop(clips).transpose(1, 2).flatten(0, 1)

    torch.manual_seed(0)
    resnet = torchvision.models.get_model(f"resnet{depth}", num_classes=5).eval()
    torch.save(resnet.state_dict(), path := tmp_path / "resnet.pth")
    model = build_model("tsm", depth, num_classes=5).eval()
    load_imagenet(model, path, classifier=True)
    path.unlink()
    for stage in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
        for block in stage:
            block.conv1.register_forward_pre_hook(shift)
    clips = torch.randn(2, 3, 3, 32, 32)
    expected = resnet(clips.transpose(1, 2).flatten(0, 1)).view(2, 3, 5).mean(1)
    torch.testing.assert_close(model(clips), expected, rtol=0, atol=1e-4 * expected.abs().max())


def test_resnet_101_shifts_in_every_second_block():
    model = build_model("tsm", 101, width=1)
    assert [n for n, block in enumerate(model.res4) if block.shifts] == list(range(0, 23, 2))


@pytest.mark.parametrize("arch", ["tsm", "slow"])
@pytest.mark.parametrize("geometry", ["paper", "slowfast"])
def test_no_recipes_geometry_makes_them_pool_in_time(arch, geometry):
    spec = ModelSpec(arch=arch, depth=10, geometry=geometry)
    assert {row.shape[1] for row in summarise(spec, 7, 32)[:-1]} == {7}
    assert spec.frame_step == 1


def seeded_slow():
    """A network and a clip. Each tensor's values depend on its name alone."""
    model = build_model("slow", 50, num_classes=6).eval()
    for key, tensor in model.state_dict().items():
        generator = torch.Generator().manual_seed(zlib.crc32(key.encode()))
        if tensor.is_floating_point():
            tensor.copy_(torch.rand(tensor.shape, generator=generator) - 0.5)
            if tensor.dim() > 1:
                tensor *= 4 * tensor[0].numel() ** -0.5
            elif key.endswith(("weight", "running_var")):
                tensor += 1
    return model, (torch.arange(3 * 8 * 64 * 64) ** 2 % 101 / 25 - 2).view(1, 3, 8, 64, 64)


@torch.no_grad()
def test_slow_only_gives_pytorchvideos_logits():
    model, clip = seeded_slow()
    assert model(clip)[0].tolist() == pytest.approx(PYTORCHVIDEO_LOGITS, rel=1e-4)
