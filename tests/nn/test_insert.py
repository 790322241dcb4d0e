"""Insertion into small networks that each hold one trap.

A new block is the identity, so most tests wake it first, and compare with the untouched network
and a hook that calls the block.
"""

import copy
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from inserted import Net, Unit, assert_blocks_follow, blocks_of, conv, wake
from nlnet import NonLocalBlock, insert_non_local
from nlnet.nn.equations import KINDS
from nlnet.nn.registry import BLOCKS, register_block


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Branches(nn.ModuleDict):
    def forward(self, x):
        return torch.cat([branch(x) for branch in self.values()], dim=1)


class RunsItsChildren(Unit):
    def forward(self, x):
        for layer in self.children():
            x = layer(x)
        return x


def snapshot(model):
    structure = [
        (name, type(m), m.training, sorted(vars(m)), len(m._forward_hooks))
        for name, m in model.named_modules()
    ]
    values = {key: value.tolist() for key, value in model.state_dict().items()}
    return structure, values, list(map(id, model.buffers())), torch.get_rng_state().tolist()


# Where the block goes


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_runs_after_its_module(kind, x):
    assert_blocks_follow(Net(), ["stem", "body.0.bn", "body.1"], x, kind=kind)


def test_keys_say_where_the_blocks_are(model):
    names = [name for name, m in model.named_modules() if isinstance(m, NonLocalBlock)]
    assert names == ["stem.non_local", "body.0.non_local", "body.1.non_local"]
    assert len(model.body) == 2
    assert isinstance(model.body[-1], Unit)


@pytest.mark.parametrize("name", ["0", "1", "1.0", "1.1", "1.1.0", "2"])
def test_sequentials_run_no_extra_layer(name, x):
    inner = nn.Sequential(conv(), nn.Sequential(conv(), nn.Tanh()))
    assert_blocks_follow(nn.Sequential(conv(), inner, conv()), [name], x)


def test_containers_with_a_forward_of_their_own(x):
    branches = Branches({"a": Residual(conv(), conv()), "b": conv()})
    assert_blocks_follow(nn.Sequential(branches, conv(4)), ["0.a.0", "0.a", "0"], x)


def test_sequentials_that_end_in_the_same_relu(x):
    relu = nn.ReLU()
    model = nn.Sequential(nn.Sequential(conv(2, 4), relu), nn.Sequential(conv(4, 6), relu))
    assert_blocks_follow(model, ["0", "1"], x)


def test_a_block_runs_when_its_sequential_is_sliced_or_forward_is_called(model, x):
    features = model.stem(x)
    assert_close(model.stem.forward(x), features)
    assert_close(model.body[1:](model.body[:1](features)), model.body(features))


def test_hooks_from_before_see_the_blocks_output(x):
    model, seen = Net(), []
    model.stem.register_forward_hook(lambda _, __, output: seen.append(output))
    wake(insert_non_local(model, "stem", example_input=x))(x)
    assert_close(seen[-1], model.stem.non_local(F.conv1d(x, model.stem.weight, model.stem.bias)))


def test_a_layer_with_weight_norm(x):
    assert_blocks_follow(nn.Sequential(nn.utils.parametrizations.weight_norm(conv())), ["0"], x)


def test_a_second_call_adds_to_the_first(x):
    model = wake(insert_non_local(Net(), "stem", example_input=x)).eval()
    before = model(x)
    insert_non_local(model, "body", example_input=x, kind="dot_product")
    assert [block.kind for block in blocks_of(model)] == ["embedded_gaussian", "dot_product"]
    assert torch.equal(model(x), before)


def test_options_reach_the_block(x):
    options = {"inner_channels": 5, "subsample": "after", "norm": "none"}
    block = insert_non_local(Net(), "stem", example_input=x, **options).stem.non_local
    assert (block.g.weight.shape, block.subsample) == ((5, 6), "after")
    assert isinstance(block.norm, nn.Identity)


def test_channels_last_is_refused_until_it_is_declared(x):
    layer = nn.TransformerEncoderLayer(8, 1, 16, batch_first=True)
    model = nn.Sequential(nn.Linear(9, 8), layer, nn.ReLU())
    for name in ("0", "1", "2"):
        with pytest.raises(ValueError, match="channel_axis=-1"):
            insert_non_local(model, name, example_input=x)
    with pytest.raises(ValueError, match="Name the whole layer"):
        insert_non_local(model, "1.linear1", example_input=x, channel_axis=-1)
    assert_blocks_follow(model, ["1"], x, channel_axis=-1)
    assert model[1].non_local.channels == 8
    assert insert_non_local(model, "0", example_input=x, channel_axis=1)[0].non_local.channels == 2


def test_a_length_that_equals_the_number_of_classes_is_no_sign_of_channels_last():
    model = nn.Sequential(conv(2, 4), nn.ReLU(), nn.Flatten(), nn.Linear(40, 10))
    assert_blocks_follow(model, ["1"], torch.randn(2, 2, 10))


# A user's block


class Mine(nn.Module):
    """Takes only video, draws random numbers, and does not start as the identity."""

    def __init__(self, channels, *, keep=None):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv3d(channels, channels, 3, padding=1), nn.BatchNorm3d(channels), nn.Dropout()
        )
        self.keep = keep

    def forward(self, x):
        return (x + self.layers(x))[..., : self.keep]


@pytest.fixture
def mine():
    register_block("mine")(Mine)
    yield
    del BLOCKS["mine"]


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(
    ("sizes", "as_video"), [((5,), (1, 1, 5)), ((4, 5), (1, 4, 5)), ((2, 4, 5), (2, 4, 5))]
)
def test_a_users_block_gets_any_features_as_video(sizes, as_video, axis, mine):
    model, x = nn.Sequential(nn.Tanh()), torch.randn(2, 3, *sizes, dtype=torch.float64)
    given, stream = x.movedim(1, axis), torch.get_rng_state()
    insert_non_local(model, "0", example_input=given, kind="mine", channel_axis=axis)
    block = model.eval()[0].non_local
    assert torch.equal(torch.get_rng_state(), stream)
    assert block.layers[1].num_batches_tracked == 0
    video = x.tanh().view(2, 3, *as_video)
    expected = (video + block.layers(video)).view_as(x)
    assert_close(model(given), expected.movedim(1, axis))


def test_a_users_block_compiles_whole(mine, x):
    model = insert_non_local(nn.Sequential(conv()), "0", example_input=x, kind="mine").eval()
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"kep": 1}, "kep.*Its options are: keep"), ({"keep": 1}, "must keep its input's shape")],
)
def test_a_users_block_that_is_refused_changes_nothing(options, message, mine, x):
    model = Net()
    before = snapshot(model)
    with pytest.raises(ValueError, match=message):
        insert_non_local(model, ["stem", "body"], example_input=x, kind="mine", **options)
    assert snapshot(model) == before


# The example input


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = conv()

    def forward(self, parts, gain=1.0):
        y = gain * self.layer(parts["a"] if isinstance(parts, dict) else sum(parts))
        return {"features": y, "both": (y, y.mean())}


@pytest.mark.parametrize(
    "wrap",
    [lambda x: [x, x], lambda x: ([x], 2.0), lambda x: {"parts": [x]}, lambda x: ({"a": x},)],
    ids=["list", "arguments", "keywords", "one dict"],
)
def test_forms_of_input(wrap, x):
    assert (
        insert_non_local(TwoInputs(), "layer", example_input=wrap(x)).layer.non_local.channels == 2
    )


def test_the_pass_changes_no_statistics_modes_input_or_random_stream(x):
    class Restless(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()), persistent=False)

        def forward(self, x):
            self.calls += 1
            return x + torch.randn_like(x)

    model = nn.Sequential(nn.ReLU(inplace=True), Restless(), Net())
    model[2].body[0].bn.eval()
    modes = {module: module.training for module in model.modules()}
    state, stream, given = copy.deepcopy(model.state_dict()), torch.get_rng_state(), x.clone()

    insert_non_local(model, "2.body.0", example_input=given)

    assert {module: module.training for module in modes} == modes
    assert all(torch.equal(model.state_dict()[key], state[key]) for key in state)
    assert model[1].calls == 0
    assert "1.calls" not in model.state_dict()
    assert model[2].body[0].non_local.norm.num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), stream)
    assert torch.equal(given, x)


def test_blocks_take_the_mode_of_their_place(x):
    model = Net()
    model.body[0].eval()
    insert_non_local(model, ["body.0", "body.1"], example_input=x)
    assert [{m.training for m in block.modules()} for block in blocks_of(model)] == [
        {False},
        {True},
    ]


def test_blocks_of_one_call_start_differently(model):
    first, second, _ = blocks_of(model)
    assert not torch.equal(first.g.weight, second.g.weight)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_blocks_take_the_dtype_of_their_place(dtype, x):
    model = insert_non_local(Net().to(dtype), "stem", example_input=x.to(dtype))
    assert {parameter.dtype for parameter in model.stem.non_local.parameters()} == {dtype}


def test_autocast_leaves_the_weights_in_full_precision(x):
    with torch.autocast("cpu", torch.bfloat16):
        model = insert_non_local(Net(), "stem", example_input=x)
    assert {parameter.dtype for parameter in model.stem.non_local.parameters()} == {torch.float32}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_on_cuda_blocks_take_device_and_dtype_and_leave_the_random_stream(dtype, x):
    model, x = Net().to("cuda", dtype), x.to("cuda", dtype)
    model.stem.register_forward_hook(lambda _, __, y: y + 0 * torch.rand_like(y))
    before, stream = model.eval()(x), torch.cuda.get_rng_state()
    insert_non_local(model, ["stem", "body"], example_input=x)
    assert torch.equal(torch.cuda.get_rng_state(), stream)
    assert {(p.device, p.dtype) for p in model.parameters()} == {(x.device, dtype)}
    assert_close(model(x), before)


# Refusals


@pytest.mark.parametrize(
    ("after", "options", "message"),
    [
        (["stem", "body.2"], {}, r"no module 'body\.2'\. Near names: body\.1, body\.0"),
        ("stme", {}, "Near names: stem"),
        ("", {}, "Near names: stem, body"),
        ([], {}, "one or more"),
        (None, {}, "one or more"),
        ([0], {}, "one or more"),
        (["stem", "stem"], {}, "twice"),
        (["body", "body.1"], {}, "already has a non-local block"),
        (["stem", "body.0.relu"], {}, "runs 2 times"),
        (["stem", "unused"], {}, "was not called"),
        (["stem", "head"], {}, r"returns torch.float32 \[4, 3\]"),
        ("stem", {"kind": "gauss"}, "no block gauss.*embedded_gaussian"),
        ("stem", {"channel_axis": 2}, "channel_axis=2 is not valid"),
        (["stem", "body"], {"extent": "time"}, "needs a video"),
    ],
)
def test_a_refused_call_changes_nothing(after, options, message, x):
    model = Net()
    before = snapshot(model)
    with pytest.raises(ValueError, match=message):
        insert_non_local(model, after, example_input=x, **options)
    assert snapshot(model) == before


def test_a_wrong_input_or_option_changes_nothing(x):
    model = Net()
    before = snapshot(model)
    with pytest.raises(RuntimeError, match="failed on example_input"):
        insert_non_local(model, "stem", example_input=x.mT)
    with pytest.raises(ValueError, match="subsampel"):
        insert_non_local(model, "stem", example_input=x, subsampel="after")
    assert snapshot(model) == before


@pytest.mark.parametrize("name", ["stem", "body", "body.1"])
def test_a_place_takes_one_block(name, model, x):
    before = snapshot(model)
    with pytest.raises(ValueError, match="already has a non-local block"):
        insert_non_local(model, name, example_input=x)
    assert snapshot(model) == before


def test_modules_that_cannot_take_a_block(x):
    taken = conv()
    taken.non_local = True
    for module, message in [
        (nn.GRU(9, 4), "returns tuple"),
        (TwoInputs(), "returns dict"),
        (nn.Sequential(conv(2, 6), RunsItsChildren()), "would run 2 times"),
        (taken, "already has an attribute"),
    ]:
        model = nn.Sequential(OrderedDict(part=module))
        before = snapshot(model)
        with pytest.raises(ValueError, match=message):
            insert_non_local(model, "part", example_input=x)
        assert snapshot(model) == before


def test_lazy_and_compiled_models_are_refused(x):
    with pytest.raises(ValueError, match="Run it once"):
        insert_non_local(nn.Sequential(nn.LazyConv1d(4, 1)), "0", example_input=x)
    with pytest.raises(ValueError, match="plain model"):
        insert_non_local(torch.compile(Net(), backend="eager"), "stem", example_input=x)
