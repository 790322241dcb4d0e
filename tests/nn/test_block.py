import copy
import itertools
import pickle
import subprocess
import sys

import pytest
import torch

import reference
from blocks import awake_block, each_kind, outputs
from nlnet import NonLocalBlock, use_plain_form
from nlnet.nn.block import EXTENTS, NORMS, SUBSAMPLES
from nlnet.nn.equations import pair_weights


def check(kind, sizes, *, norm="batch", training=True, inner_channels=None, **options):
    block = awake_block(kind, norm=norm, inner_channels=inner_channels, **options).train(training)
    x = torch.randn(2, 4, *sizes, dtype=torch.float64, requires_grad=True)
    weights = dict(block.named_parameters()) | {k: v.clone() for k, v in block.named_buffers()}
    statistics = {"batch": "batch" if training else "stored", "frozen": "stored"}.get(norm)
    expected = x + reference.norm(reference.block(x, weights, kind, **options), weights, statistics)
    assert (expected - x).abs().max() > 0.01
    reference.assert_same_values_and_gradients(block(x), expected, [x, *block.parameters()])


@pytest.mark.parametrize(
    ("extent", "subsample"),
    [*itertools.product(["spacetime", "space"], SUBSAMPLES), ("time", "before")],  # never pools
)
@each_kind
def test_video_matches_the_loop(kind, extent, subsample):
    check(kind, (2, 3, 4), extent=extent, subsample=subsample)


@pytest.mark.parametrize("sizes", [(1,), (7,), (4, 5), (5, 1), (3, 1, 1)])
@each_kind
def test_any_rank_and_size_matches_the_loop(kind, sizes):
    check(kind, sizes, subsample="before", norm="frozen")


@pytest.mark.parametrize(
    ("norm", "training"), [*((norm, True) for norm in NORMS), ("batch", False)]
)
@each_kind
def test_norm_scale_and_inner_width_match_the_loop(kind, norm, training):
    check(kind, (2, 2, 2), norm=norm, training=training, scale=True, inner_channels=5)


@pytest.mark.parametrize("frames", [1, 4])
@each_kind
def test_groups_of_frames_match_the_loop(kind, frames):
    check(kind, (frames, 2, 4), group_frames=2, subsample="before")


@pytest.mark.parametrize(
    ("frames", "options"),
    [
        (1, {}),
        (3, {"subsample": "after", "inner_channels": 5, "scale": True}),
        (4, {"subsample": "before", "group_frames": 2}),
        (5, {"extent": "time"}),
    ],
)
@each_kind
def test_positions_in_time_match_the_loop(kind, frames, options):
    check(kind, (frames, 2, 3), position="time", **options)


@each_kind
def test_only_with_positions_does_the_order_of_frames_matter(kind):
    x = torch.randn(2, 4, 3, 2, 2, dtype=torch.float64)
    assert torch.equal(NonLocalBlock(4, kind, position="time").double()(x), x)
    for position in ("none", "time"):
        block = awake_block(kind, position=position)
        assert torch.allclose(block(x.flip(2)).flip(2), block(x)) == (position == "none")


@each_kind
def test_memory_layout_changes_nothing_and_is_kept(kind):
    block = awake_block(kind, subsample="after")
    x = torch.randn(2, 4, 2, 4, 6, dtype=torch.float64)
    plain, last = block(x), block(x.contiguous(memory_format=torch.channels_last_3d))
    torch.testing.assert_close(last, plain)
    assert plain.is_contiguous()
    assert last.is_contiguous(memory_format=torch.channels_last_3d)


@pytest.mark.parametrize("norm", NORMS)
@each_kind
def test_a_new_block_is_exactly_the_identity_and_then_learns(kind, norm):
    torch.manual_seed(0)
    block, x = NonLocalBlock(8, kind, norm=norm), torch.randn(2, 8, 2, 3, 3)
    assert torch.equal(block.eval()(x), x)
    assert torch.equal(block.train()(x), x)

    optimiser = torch.optim.SGD(block.parameters(), lr=0.1)
    for _ in range(2):
        optimiser.zero_grad()
        block(x).square().sum().backward()
        optimiser.step()
    assert not torch.equal(block(x), x)
    for name, parameter in block.named_parameters():
        assert name.endswith("bias") or parameter.grad.abs().max() > 0, name


@pytest.mark.parametrize("channels", [32, 1024])
def test_a_new_concatenation_has_a_live_relu_for_every_seed(channels):
    for seed in range(20):
        torch.manual_seed(seed)
        block, x = NonLocalBlock(channels, "concatenation"), torch.randn(1, 30, channels).relu()
        weights = pair_weights(block.theta(x), block.phi(x), "concatenation", w_f=block.w_f)
        assert (weights > 0).float().mean() > 0.95


def test_frozen_norm_keeps_its_statistics_in_training_mode():
    block = torch.nn.SyncBatchNorm.convert_sync_batchnorm(awake_block("gaussian", norm="frozen"))
    before = {name: buffer.clone() for name, buffer in block.named_buffers()}
    assert "norm.running_mean" in before
    block.train()(torch.randn(2, 4, 5, dtype=torch.float64))
    torch.testing.assert_close(dict(block.named_buffers()), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"extent": "spacetme"}, (1, 4, 2), "spacetime, space, time"),
        ({"subsample": True}, (1, 4, 2), "none, before, after"),
        ({"norm": "layer"}, (1, 4, 2), "batch, frozen, none"),
        ({}, (1, 2, 4), "C = 4"),
        ({"extent": "time"}, (1, 4, 2, 2), "needs a video"),
        ({"position": "time"}, (1, 4, 2), "position=time needs a video"),
        ({"position": "space"}, (1, 4, 2), "none, time"),
        ({"group_frames": 2}, (1, 4, 3, 2, 2), "3 frames do not divide"),
    ],
)
def test_bad_arguments_are_explained(options, shape, message):
    with pytest.raises(ValueError, match=message):
        NonLocalBlock(4, **options)(torch.zeros(shape))


@pytest.mark.slow
def test_the_block_and_the_models_load_no_other_framework():
    code = (
        "import sys, nlnet; nlnet.NonLocalBlock(4); nlnet.build_model(depth=10); nlnet.load_model;"
        "print(*{'av', 'hydra', 'pytorch_lightning', 'wandb'} & set(sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == ""


@pytest.mark.parametrize(
    "options", [{"subsample": "after", "scale": True}, {"extent": "time", "position": "time"}]
)
@each_kind
def test_the_plain_form_matches_the_loop(kind, options):
    block = awake_block(kind, norm="none", **options)
    use_plain_form(torch.nn.Sequential(block))
    x = torch.randn(2, 4, 2, 2, 3, dtype=torch.float64, requires_grad=True)
    expected = x + reference.block(x, dict(block.named_parameters()), kind, **options)
    reference.assert_same_values_and_gradients(block(x), expected, [x, *block.parameters()])


@each_kind
def test_the_plain_form_has_second_derivatives(kind):
    block = awake_block(kind, norm="none")
    use_plain_form(block)
    assert torch.autograd.gradgradcheck(block, torch.randn(1, 4, 3).double().requires_grad_())


@pytest.mark.parametrize("extent", EXTENTS)
@each_kind
def test_an_empty_batch_gives_an_empty_batch(kind, extent):
    block = awake_block(kind, extent=extent, subsample="before")
    z = block(torch.zeros(0, 4, 2, 2, 3, dtype=torch.float64))
    z.sum().backward()
    assert z.shape == (0, 4, 2, 2, 3)
    assert not block.g.weight.grad.any()


@each_kind
def test_copies_give_the_same_bits(kind):
    block = awake_block(kind, 80, std=0.1, subsample="before").float()
    x = torch.randn(2, 80, 2, 16, 16).round()
    for twin in (copy.deepcopy(block), pickle.loads(pickle.dumps(block))):
        torch.testing.assert_close(outputs(twin, x), outputs(block, x), rtol=0, atol=0)


@each_kind
def test_shapes_can_be_found_without_computing(kind):
    with torch.device("meta"):
        z = NonLocalBlock(8, kind, subsample="after")(torch.empty(2, 8, 6, 6))
    assert z.shape == (2, 8, 6, 6)


# The weights that `attention` gives

LAYOUTS = [
    {},
    {"subsample": "before", "group_frames": 2, "scale": True},
    {"subsample": "after", "extent": "space"},
    {"extent": "time"},
    {"subsample": "before", "position": "time"},
]


@pytest.mark.parametrize("options", LAYOUTS)
@each_kind
def test_the_weights_give_the_blocks_response(kind, options):
    block = awake_block(kind, norm="none", **options)
    x = torch.randn(2, 4, 4, 3, 4, dtype=torch.float64)
    weights = block.attention(x, list(itertools.product(range(4), range(3), range(4))))

    def pool(features, when):
        pools = options.get("subsample") == when
        return torch.nn.functional.max_pool3d(features, (1, 2, 2)) if pools else features

    g = pool(block.g(pool(x, "before").movedim(1, -1)).movedim(-1, 1), "after")
    if "position" in options:
        g = g + torch.stack([reference.time_code(t, 4, 2) for t in range(4)], 1)[..., None, None]
    z = block.w_z(torch.einsum("bqthw,bdthw->bqd", weights, g)).mT.reshape(x.shape)
    torch.testing.assert_close(z, reference.block(x, block.state_dict(), kind, **options))


def test_images_and_sequences_are_one_frame_and_one_row():
    block = awake_block("gaussian", subsample="before").float()
    x, queries = torch.randn(2, 4, 1, 6, 8).bfloat16(), [(0, 0, 7), (0, 0, 0)]
    with torch.autocast("cpu", torch.bfloat16):
        image, sequence = (
            block.attention(x[:, :, 0], queries),
            block.attention(x[:, :, 0, 0], queries),
        )
    assert (image.shape, sequence.shape) == ((2, 2, 1, 3, 4), (2, 2, 1, 1, 4))
    torch.testing.assert_close(image, block.attention(x.float(), queries))
    torch.testing.assert_close(sequence, block.attention(x[:, :, :, :1].float(), queries))


@pytest.mark.parametrize("query", [(2, 0, 0), (0, -1, 0)])
def test_a_query_outside_the_map_is_refused(query):
    with pytest.raises(ValueError, match=r"outside a map of \[2, 3, 3\]"):
        awake_block("gaussian").attention(torch.zeros(1, 4, 2, 3, 3), [query])
