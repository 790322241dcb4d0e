import pytest
import torch

from nlnet import build_model
from nlnet.errors import InputError
from nlnet.options.compose import compose_options
from nlnet.options.resolve import plan_batch, resolve
from nlnet.training.callbacks.precise_bn import measure_statistics
from nlnet.training.fit import run_length
from nlnet.training.module import VideoClassifier, lr_factor


def recipe(*overrides):
    return compose_options(overrides).recipe


def classifier(*overrides):
    """Pretrained, but for its head and a block in res2."""
    model = build_model(depth=10, width=4, nl="dot_product", nl_at="res2")
    names = [name for name, _ in model.named_parameters()]
    pretrained = frozenset(n for n in names if not n.startswith(("head", "non_local")))
    return VideoClassifier(model, resolve(compose_options(overrides)), pretrained)


@pytest.mark.parametrize(
    ("name", "lr", "steps", "every"),
    [
        ("kinetics_32x2", 0.01, 400_000, 150_000),
        ("kinetics_8x8", 0.01, 400_000, 150_000),
        ("kinetics_128", 0.0025, 400_000, 150_000),
        ("charades", 0.00125, 200_000, 75_000),
    ],
)
def test_the_papers_schedules(name, lr, steps, every):
    paper = recipe(f"recipe={name}")
    assert (paper.steps, paper.momentum, paper.weight_decay) == (steps, 0.9, 1e-4)
    for step in (0, every - 1, every, 2 * every - 1, 2 * every, steps - 1):
        assert paper.lr * lr_factor(step, steps, paper) == pytest.approx(lr / 10 ** (step // every))


def test_cosine_is_torchs_times_a_linear_warm_up():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 20)
    ours = recipe("recipe.warmup=0.2")
    for step, warmup in enumerate([0.25, 0.5, 0.75] + [1] * 17):
        assert lr_factor(step, 20, ours) == pytest.approx(warmup * cosine.get_last_lr()[0])
        optimiser.step()
        cosine.step()


def test_batch_norm_has_no_decay_and_new_layers_their_own_rate():
    net = classifier("model=c2d_r18", "recipe=finetune", "recipe.lr=1")
    net.steps = 1
    optimiser = net.configure_optimizers()["optimizer"]
    settings = {
        p: (g["lr"], g["weight_decay"]) for g in optimiser.param_groups for p in g["params"]
    }
    assert len(settings) == len(list(net.model.parameters()))
    expected = {
        "conv1.weight": (1, 0.05),
        "res3.0.downsample.1.weight": (1, 0),
        "head.fc.bias": (10, 0.05),
        "non_local.res2_0.norm.weight": (10, 0),
    }
    assert {name: settings[net.model.get_parameter(name)] for name in expected} == expected


def test_train_from_fixes_only_pretrained_layers():
    net = classifier("recipe.train_from=res4")
    learning = {name.split(".")[0] for name, p in net.model.named_parameters() if p.requires_grad}
    assert learning == {"non_local", "res4", "res5", "head"}


@pytest.mark.parametrize(("devices", "clips", "passes"), [(1, 8, 8), (8, 8, 1), (16, 4, 1)])
def test_any_devices_meet_the_global_batch(devices, clips, passes):
    assert plan_batch(recipe("recipe=kinetics_32x2"), devices) == (devices, clips, passes)


@pytest.mark.parametrize(("videos", "epochs"), [(10, 30), (160, 25), (528, 8), (9537, 6)])
def test_the_small_recipe_gives_few_videos_more_epochs_unless_told(videos, epochs):
    left_open, told = (
        resolve(compose_options(["model=c2d_r18", "recipe=small", f"recipe.epochs={value}"]))
        for value in ("null", 2)
    )
    assert run_length(left_open.options, videos) == {"max_epochs": epochs, "max_steps": -1}
    assert run_length(told.options, videos)["max_epochs"] == 2


def test_devices_that_cannot_are_refused():
    with pytest.raises(InputError, match="1, 2, 4, 8, 16, 32, 64"):
        plan_batch(recipe("recipe=kinetics_32x2"), 3)


def test_precise_bn_finds_the_statistics_of_all_batches_together():
    torch.manual_seed(0)
    batches = [torch.randn(4, 3, 2, 2, 2) + shift for shift in (0, 5, -1)]
    norm = torch.nn.BatchNorm3d(3)
    measure_statistics(norm, batches, norm)
    values = torch.cat(batches).transpose(0, 1).flatten(1)
    torch.testing.assert_close(norm.running_mean, values.mean(1))
    torch.testing.assert_close(norm.running_var, values.var(1, correction=0))


def test_frozen_layers_train_as_they_test_and_a_new_block_among_them_learns():
    model = classifier("recipe.train_from=res4").model.train()
    assert model.frozen_prefix == ("conv1", "pool1", "res2.0")
    assert model.frozen == (*model.frozen_prefix, "pool2", "res3.0")
    outputs, clips = {}, torch.randn(2, 3, 8, 32, 32)
    for name in ("res2.0", "res3.0"):
        layer = model.get_submodule(name)
        layer.register_forward_hook(lambda *call, name=name: outputs.update({name: call[2]}))
    model(clips).square().sum().backward()
    in_training = dict(outputs)
    assert in_training["res2.0"].grad_fn is None
    assert model.non_local["res2_0"].norm.weight.grad.any()
    model.eval()(clips)
    torch.testing.assert_close(in_training, outputs)
