"""Each intervention and statistic, against the equations with every pair stored."""

import copy
from itertools import combinations, product

import numpy as np
import pytest
import torch
from scipy.stats import entropy

from nlnet.inference.block_statistics import Unavailable, share_of_output, weight_statistics
from nlnet.inference.interventions import Uniform, WithinFrame
from nlnet.nn.attention import NoWeights
from nlnet.nn.block import NonLocalBlock, use_plain_form
from nlnet.nn.equations import KINDS, pair_weights
from nlnet.nn.registry import build_block

LAYOUTS = [{"extent": "spacetime"}, {"extent": "space"}, {"extent": "time"}, {"group_frames": 2}]
VARIANTS = [{}, {"subsample": "before"}, {"subsample": "after", "position": "time"}]


def trained(name, **options):
    torch.manual_seed(0)
    block = build_block(name, 6, **options).double().eval().requires_grad_(False)
    for parameter in block.parameters():
        parameter.normal_(std=0.5)
    return block, torch.randn(2, 6, 4, 5, 4).double()


def with_weights(change, block, x):
    """The plain form, with `change` in place of `pair_weights`."""
    use_plain_form(block := copy.deepcopy(block))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nlnet.nn.equations.pair_weights", change)
        return block(x)


@pytest.mark.parametrize(
    ("kind", "layout", "variant"),
    [*product(["embedded_gaussian"], LAYOUTS, VARIANTS), *product(KINDS, [{}], VARIANTS[2:])],
)
def test_the_papers_blocks(kind, layout, variant):
    block, x = trained(kind, **layout, **variant)
    before = block(x)

    def level(*given, **options):
        weights = pair_weights(*given, **options)
        return weights.mean(-1, keepdim=True).expand_as(weights)

    def cut(query, key, *rest, **options):
        frames = block.group_frames or x.shape[2]
        pairs = zip(query.chunk(frames, 1), key.chunk(frames, 1), strict=True)
        parts = [pair_weights(q, k, *rest, **options) for q, k in pairs]
        return torch.stack([torch.block_diag(*each) for each in zip(*parts, strict=True)])

    torch.testing.assert_close(Uniform(block, x)(x), with_weights(level, block, x))
    if block.extent == "space":
        with pytest.raises(Unavailable, match="one frame already"):
            WithinFrame(block, x)
    else:
        torch.testing.assert_close(WithinFrame(block, x)(x), with_weights(cut, block, x))
    assert torch.equal(block(x), before)


@pytest.mark.parametrize(
    ("name", "layers"),
    [("global_context", ["w"]), ("disentangled", ["w", "phi"]), ("double_attention", ["phi"])],
)
def test_a_relative_is_uniform_as_if_its_keys_were_alike(name, layers):
    block, x = trained(name)
    alike = copy.deepcopy(block)
    for layer in layers:
        alike.get_submodule(layer).weight.zero_()
    torch.testing.assert_close(Uniform(block, x)(x), alike(x))
    assert not torch.allclose(block(x), alike(x))


@pytest.mark.parametrize(
    "name", ["squeeze_excite", "global_context", "disentangled", "double_attention"]
)
def test_a_relative_within_the_frame_takes_each_as_an_image(name):
    block, x = trained(name)
    expected = torch.stack([block(image) for image in x.unbind(2)], 2)
    torch.testing.assert_close(WithinFrame(block, x)(x), expected)


def test_a_subclass_that_never_attends_has_no_uniform_weights():
    class Other(NonLocalBlock):
        def forward(self, x):
            return 2 * x

    x = torch.ones(1, 6, 2, 2, 2)
    with pytest.raises(NoWeights, match="calls `attend` 0 times"):
        Uniform(Other(6), x)(x)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("embedded_gaussian", layout) for layout in LAYOUTS],
        ("dot_product", {"subsample": "after", "position": "time"}),
        ("concatenation", {}),
        ("global_context", {}),
    ],
)
def test_sampled_statistics_come_near_those_of_all_queries(name, options):
    block, x = trained(name, **options)
    x, queries = x[:1], list(np.ndindex(4, 5, 4))
    run, is_time = getattr(block, "group_frames", 0) or 4, options.get("extent") == "time"
    rows = {}
    for (t, h, w), weights in zip(queries, block.attention(x, queries)[0].numpy(), strict=True):
        if weights.any():
            rows[t, h, w] = weights / abs(weights).sum()
    reach = 4 if is_time else run * weights[0].size
    pairs = [
        (a, b)
        for a, b in combinations(rows, 2)
        if (a[1:] == b[1:] if is_time else a[0] // run == b[0] // run)
    ]
    expected = {
        "entropy": np.mean([entropy(abs(w).ravel(), base=reach) for w in rows.values()]),
        "query_difference": np.mean([abs(rows[a] - rows[b]).sum() / 2 for a, b in pairs]),
        "other_frames": np.mean([abs(np.delete(w, q[0], 0)).sum() for q, w in rows.items()]),
        "other_frames_if_uniform": (run - 1) / run,
    }
    found = weight_statistics(block, x, 2000, np.random.default_rng(0))
    assert {key: found[key].nanmean().item() for key in found} == pytest.approx(expected, abs=0.03)


def test_the_share_of_the_output():
    x, z = torch.tensor([[3.0, 0], [1, 1]]), torch.tensor([[3.0, 4], [1, 1]])
    shares = share_of_output(x.view(2, 2, 1, 1, 1), z.view(2, 2, 1, 1, 1))
    assert shares.tolist() == pytest.approx([0.8, 0])
