import pytest
import torch

from nlnet import build_model
from nlnet.models.head import Head
from nlnet.models.spec import ModelSpec
from nlnet.nn.equations import KINDS


def seeded(*arguments, **options):
    torch.manual_seed(0)
    return build_model(*arguments, width=4, num_classes=7, **options), torch.rand(3)


@pytest.mark.parametrize("kind", KINDS)
def test_one_seed_gives_every_variant_the_baseline(kind):
    baseline, next_numbers = seeded("c2d", 50)
    variant, variant_numbers = seeded("c2d", 50, nl=kind, nl_at=5)
    backbone = {k: v for k, v in variant.state_dict().items() if not k.startswith("non_local.")}
    torch.testing.assert_close(backbone, baseline.state_dict(), rtol=0, atol=0)
    assert torch.equal(next_numbers, variant_numbers)
    clips = torch.randn(2, 3, 8, 40, 40)
    assert torch.equal(variant.eval()(clips), baseline.eval()(clips))


def test_one_seed_gives_c2d_and_i3d_the_same_head():
    assert torch.equal(seeded("c2d", 18)[0].head.fc.weight, seeded("i3d", 18)[0].head.fc.weight)


def test_a_block_takes_its_residual_blocks_output_and_feeds_the_next():
    model, _ = seeded("c2d", 18, nl="dot_product", nl_at=["res3.0"])
    torch.nn.init.ones_(model.non_local["res3_0"].norm.weight)
    seen = {}
    for name in ("res3.0", "non_local.res3_0", "res3.1"):
        model.get_submodule(name).register_forward_hook(
            lambda _, inputs, output, name=name: seen.update({name: (inputs[0], output)})
        )
    model(torch.randn(2, 3, 8, 32, 32))
    assert seen["non_local.res3_0"][0] is seen["res3.0"][1]
    assert seen["res3.1"][0] is seen["non_local.res3_0"][1]
    assert not torch.equal(*seen["non_local.res3_0"])


def test_blocks_take_the_models_options():
    default = seeded("c2d", 18, nl="embedded_gaussian")[0].non_local["res4_0"]
    assert (default.subsample, default.scale, default.extent) == ("before", 8**-0.5, "spacetime")
    options = {"nl_subsample": "after", "nl_scale": False, "nl_extent": "space"}
    other = seeded("c2d", 18, nl="embedded_gaussian", **options)[0].non_local["res4_0"]
    assert (other.subsample, other.scale, other.extent) == ("after", 1, "space")


@pytest.mark.parametrize(
    ("depth", "nl_at", "places"),
    [
        (50, "res2", "res2.1"),
        (50, "res3", "res3.2"),
        (50, "res4", "res4.4"),
        (50, "res5", "res5.1"),
        (101, "res4", "res4.21"),
        (18, "res4", "res4.0"),
        (50, 5, "res3.1 res3.3 res4.1 res4.3 res4.5"),
        (101, "5", "res3.1 res3.3 res4.6 res4.13 res4.20"),
        (50, 10, "res3.0 res3.1 res3.2 res3.3 res4.0 res4.1 res4.2 res4.3 res4.4 res4.5"),
        (101, 10, "res3.0 res3.1 res3.2 res3.3 res4.2 res4.6 res4.9 res4.13 res4.16 res4.20"),
        (50, ["res4.3", "res3.1"], "res3.1 res4.3"),
    ],
)
def test_places(depth, nl_at, places):
    assert ModelSpec(depth=depth, nl="gaussian", nl_at=nl_at).places == places.split()


@pytest.mark.parametrize("nl_at", [5, "res6", ["res4.2"], [], ["res3.1", "res3.1"], 4.5, {"a": 1}])
def test_impossible_places_are_refused(nl_at):
    with pytest.raises(ValueError, match=r"res4\.0 to res4\.1|twice"):
        build_model("c2d", 18, nl="gaussian", nl_at=nl_at)


def test_frozen_batch_norm_stays_fixed_while_a_new_block_learns():
    model, _ = seeded("i3d", 18, frozen_bn=True, nl="embedded_gaussian")
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    optimiser = torch.optim.SGD(model.parameters(), lr=1)
    model.train()(torch.randn(2, 3, 8, 32, 32)).sum().backward()
    optimiser.step()
    changed = {key for key, tensor in model.state_dict().items() if not tensor.equal(before[key])}
    assert {"conv1.weight", "non_local.res4_0.norm.weight"} <= changed
    assert not [key for key in changed if "bn" in key or "running" in key]


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_sliding_head_averages_each_windows_probabilities(multi_label):
    torch.manual_seed(0)
    spec = ModelSpec(arch="mine", channels={"last": 5}, num_classes=3, multi_label=multi_label)
    head = Head(spec, window=2).eval()
    torch.nn.init.normal_(head.fc.weight, std=3)
    x = torch.randn(2, 5, 2, 3, 4)
    probability = torch.sigmoid if multi_label else torch.nn.Softmax(1)
    windows = [x[..., h : h + 2, w : w + 2].mean((2, 3, 4)) for h in range(2) for w in range(3)]
    expected = sum(probability(head.fc(window)) for window in windows) / 6
    torch.testing.assert_close(probability(head(x)), expected)
