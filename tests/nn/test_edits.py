"""What a researcher writes in the equations or the block is what runs, and what is drawn."""

import inspect
import itertools
import pickle
import textwrap

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from blocks import awake_block, awaken, each_kind
from nlnet import NonLocalBlock, non_local
from nlnet.console import warn_once
from nlnet.inference.interventions import Uniform, WithinFrame
from nlnet.nn import block as block_module
from nlnet.nn import equations
from nlnet.nn.attention import NoWeights
from nlnet.nn.relatives import DoubleAttention

ALL_QUERIES = list(itertools.product(range(2), range(3), range(4)))


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def top_k(f, k):
    return f * (f >= f.topk(min(k, f.shape[-1])).values[..., -1:])


@pytest.fixture
def edit(monkeypatch):
    """Replace text in the source of a function or a method, as an editor would."""

    def replace(owner, name, old, new):
        function = getattr(owner, name)
        source = textwrap.dedent(inspect.getsource(function))
        assert source.count(old) == 1
        namespace = {"F": F, "top_k": top_k, "ReverseGradient": ReverseGradient}
        namespace.update(function.__globals__)
        exec(source.replace(old, new), namespace)
        monkeypatch.setattr(owner, name, namespace[name])

    warn_once.cache_clear()
    return replace


def edit_softmax(edit, new):
    edit(equations, "pair_weights", "torch.softmax(scale * query @ key.mT, dim=-1)", new)


def video(channels=4):
    return torch.randn(2, channels, 2, 3, 4, dtype=torch.float64)


@pytest.mark.parametrize(
    "new",
    [
        "(scale * query @ key.mT / 1.001).softmax(-1)",
        "(query @ key.mT).softmax(-1)",
        "(scale * query @ key.mT).clamp(max=60_000).softmax(-1)",
        "top_k((scale * query @ key.mT).softmax(-1), 4096)",
        "(scale * query @ key.mT.detach()).softmax(-1)",
        "(scale * query @ key.data.mT).softmax(-1)",
        "ReverseGradient.apply(scale * query @ key.mT).softmax(-1)",
        "F.dropout((scale * query @ key.mT).softmax(-1), 0.01)",
        "(scale * query @ key.mT).softmax(-1) * (torch.rand(()) > 1e-6)",
    ],
)
def test_an_edit_of_one_f_turns_off_its_fast_form_alone(edit, new, caplog):
    edit_softmax(edit, new)
    state = torch.get_rng_state()
    with torch.device("meta"):
        blocks = [NonLocalBlock(channels) for channels in (4, 8)]
        assert NonLocalBlock(4, "dot_product").runs_fast_form()
    assert not any(block.runs_fast_form() for block in blocks)
    assert caplog.text.count("runs its equation as written") == 1
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("method", "old", "new"),
    [
        ("response", "self.w_z(y)", "self.w_z(y) / 2"),
        ("response", "self.w_z(y)", "self.w_z(F.dropout(y, 0.1, self.training))"),
        ("response", "self.w_z(y)", "self.w_z(y if self.training else y.relu())"),
        ("response", "self.w_z(y)", "self.w_z(y * self.gate)"),
        ("response", "self.group(phi)", "self.group(phi).detach()"),
        ("response", "self.group(g)", "self.group(g).clamp(-1e4, 1e4)"),
        ("response", "self.group(phi), self.group(g)", "self.group(phi), self.group(g).flip(1)"),
        ("embed", "layer(x)", "layer(x).relu()"),
        ("attend", "theta, phi, g, self", "theta, phi[:, :4096], g[:, :4096], self"),
    ],
)
def test_an_edit_of_the_body_turns_off_the_substitute(edit, method, old, new):
    assert NonLocalBlock(4).runs_fast_form()
    edit(NonLocalBlock, method, old, new)
    assert not NonLocalBlock(4).runs_fast_form()


def paper_block_on_rows(block, x, f):
    """Eq. (1) and (6), for a block with no norm."""
    rows = x.flatten(2).mT
    y = f(block.theta(rows), block.phi(rows)) @ block.g(rows)
    return x + block.w_z(y).mT.reshape(x.shape)


def test_an_edit_that_acts_only_on_wide_blocks_turns_off_only_those(edit):
    edit(NonLocalBlock, "attend", "(theta, phi,", "(theta / max(1, g.shape[-1] // 64), phi,")
    assert NonLocalBlock(128).runs_fast_form()
    assert not NonLocalBlock(256).runs_fast_form()
    assert not NonLocalBlock(8, inner_channels=128).runs_fast_form()


def test_a_new_option_is_not_hidden_by_its_default(edit, monkeypatch, caplog):
    monkeypatch.setattr(NonLocalBlock, "temperature", 1.0, raising=False)
    assert NonLocalBlock(4).runs_fast_form()
    edit(NonLocalBlock, "attend", "(theta, phi,", "(theta / self.temperature, phi,")
    block, x = awake_block("embedded_gaussian", norm="none"), video()
    block.temperature = 0.1
    expected = paper_block_on_rows(block, x, lambda q, k: (10 * q @ k.mT).softmax(-1))
    assert_close(block(x), expected)
    assert "it reads `temperature`" in caplog.text


def test_the_check_adds_nothing_to_a_registry_of_subclasses():
    registry = []

    class Base(NonLocalBlock):
        def __init_subclass__(cls):
            registry.append(cls)

    class Mine(Base):
        pass

    assert Mine(4).runs_fast_form()
    assert registry == [Mine]


def test_an_f_that_is_replaced_after_the_block_was_built_is_what_runs(edit):
    block, x = awake_block("embedded_gaussian", norm="none", subsample="none"), video()
    edit_softmax(edit, "F.normalize(query, dim=-1) @ F.normalize(key, dim=-1).mT")

    def cosine(query, key):
        return F.cosine_similarity(query[:, :, None], key[:, None], dim=-1)

    assert_close(block(x), paper_block_on_rows(block, x, cosine))
    assert_close(block(x, torch.ones(2, 2, 3, 4, dtype=torch.bool)), block(x))
    assert not block.runs_fast_form()


def test_plain_in_the_class_also_holds_with_a_mask(edit, monkeypatch):
    edit(
        equations,
        "plain_non_local",
        "pair_weights(query,",
        "pair_weights(query if query.dtype == torch.float64 else F.normalize(query, dim=-1),",
    )
    monkeypatch.setattr(NonLocalBlock, "plain", True, raising=False)
    block, x = awake_block("embedded_gaussian", norm="none").float(), video().float()
    mask = torch.ones(2, 2, 3, 4, dtype=torch.bool)
    mask[..., 2:] = False
    assert_close(block(x, mask)[..., :2], block(x[..., :2]))


@pytest.mark.parametrize("layer", ["theta", "phi", "g", "w_z"])
@pytest.mark.parametrize("kind", ["embedded_gaussian", "concatenation"])
def test_a_layer_can_be_left_out(kind, layer):
    block, x = awake_block(kind, inner_channels=4, subsample="before"), video()
    setattr(block, layer, nn.Identity())
    found = block.eval()(x)
    block.plain = True
    assert_close(found, block(x))


def test_a_rewording_keeps_the_fast_form(edit, caplog):
    edit_softmax(edit, "(scale * (key @ query.mT)).log_softmax(1).exp().mT")
    assert NonLocalBlock(4).runs_fast_form()
    assert not caplog.text


@each_kind
def test_the_check_ignores_the_callers_modes(edit, kind, caplog):
    edit(equations, "pair_weights", "key.shape[1]", "key.size(1)")  # so that nothing is cached
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        assert NonLocalBlock(4, kind, subsample="after", position="time").runs_fast_form()
    assert not caplog.text


def test_an_edited_f_trains_also_in_a_pickle_from_before(edit):
    stored = pickle.dumps(awake_block("embedded_gaussian", norm="none"))
    edit_softmax(edit, "(query @ key.mT).cos()")
    block, x = pickle.loads(stored), video().requires_grad_()
    expected = paper_block_on_rows(block, x, lambda query, key: (query @ key.mT).cos())
    assert_close(block(x), expected)
    assert_close(*(torch.autograd.grad(z.square().sum(), x) for z in (block(x), expected)))


@pytest.mark.parametrize("how", ["eager", "compile", "export"])
def test_the_operation_and_the_block_follow_an_edit(edit, how):
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = awake_block("dot_product", norm="none")

        def forward(self, x):
            return self.block(x), non_local(x, x, x, "dot_product")

    edit(equations, "pair_weights", "query @ key.mT / positions", "(query @ key.mT).cos()")
    model, x = Both(), torch.randn(2, 4, 5, dtype=torch.float64)
    run = model
    if how == "compile":
        torch.compiler.reset()
        run = torch.compile(model, backend="eager", fullgraph=True)
    if how == "export":
        run = torch.export.export(model, (x,)).module()
    block = model.block
    y = (block.theta(x.mT) @ block.phi(x.mT).mT).cos() @ block.g(x.mT)
    assert_close(run(x), (x + block.w_z(y).mT, (x @ x.mT).cos() @ x))


@pytest.mark.parametrize("kind", ["embedded_gaussian", "disentangled"])
def test_padding_is_left_out_of_an_edited_f(edit, kind):
    edit_softmax(edit, "(F.normalize(query, dim=-1) @ key.mT).softmax(1)")
    block, x = awake_block(kind).eval(), torch.randn(2, 4, 9, dtype=torch.float64)
    mask = torch.arange(9) < torch.tensor([[9], [5]])
    assert_close(block(x, mask)[1:, :, :5], block(x[1:, :, :5]))


def assert_weights_give_the_output(block, terms=1):
    x = video()
    weights = terms * block.attention(x, ALL_QUERIES).flatten(2)
    y = weights @ block.g(x.flatten(2).mT)
    assert_close(x + block.w_z(y).mT.reshape(x.shape), block(x))
    return x, weights


def test_pictures_follow_an_f_whose_rows_depend_on_each_other(edit):
    edit_softmax(edit, "(scale * query @ key.mT).softmax(1)")
    assert_weights_give_the_output(awake_block("embedded_gaussian", norm="none", extent="time"))
    assert_weights_give_the_output(awake_block("disentangled"), terms=2)


def test_pictures_follow_an_edit_of_the_body(edit):
    edit(NonLocalBlock, "response", "self.group(phi)", "F.normalize(self.group(phi), dim=-1)")
    assert_weights_give_the_output(awake_block("dot_product", norm="none"))


def test_a_subclass_trains_and_is_drawn_and_explained_as_written(caplog):
    class Sparse(NonLocalBlock):
        k = 10**6  # by default it is the paper's block

        def attend(self, theta, phi, g):
            return top_k(equations.pair_weights(theta, phi, self.kind), self.k) @ g

    block = awaken(Sparse(4, norm="none").double())
    block.k = 3
    assert "overrides `attend`" in caplog.text
    x, weights = assert_weights_give_the_output(block)
    assert ((weights != 0).sum(2) == 3).all()

    y = weights.mean(2, keepdim=True).expand_as(weights) @ block.g(x.flatten(2).mT)
    assert_close(Uniform(block, x)(x), x + block.w_z(y).mT.reshape(x.shape))
    assert_close(WithinFrame(block, x)(x), torch.stack([block(image) for image in x.unbind(2)], 2))


def test_a_subclass_that_wraps_forward_stays_fast_and_is_drawn_as_it_runs():
    class Doubled(NonLocalBlock):
        def forward(self, x):
            return super().forward(2 * x)

    block, usual, x = Doubled(4).double(), awake_block("embedded_gaussian"), video()
    block.load_state_dict(usual.state_dict())
    assert block.runs_fast_form()
    assert_close(block.attention(x, ALL_QUERIES), usual.attention(2 * x, ALL_QUERIES))


def test_weights_that_cannot_be_told_are_not_made_up():
    class TwoHeads(block_module.NonLocalBlock):
        def attend(self, theta, phi, g):
            heads = zip(*(t.chunk(2, -1) for t in (theta, phi, g)), strict=True)
            return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], -1)

    class Other(DoubleAttention):
        def output(self, x, valid):
            return x

    for block in (TwoHeads(4), Other(4)):
        with pytest.raises(NoWeights):
            awaken(block.double()).attention(video(), ALL_QUERIES)
