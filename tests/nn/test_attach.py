"""A network with inserted blocks can be copied, saved, converted, compiled and trained."""

import copy
import io
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import inserted
from blocks import quick_for
from inserted import Net, assert_blocks_follow, blocks_of, conv, descend, wake
from nlnet import insert_non_local, use_plain_form


def test_a_network_that_0_2_0_saved_whole_gives_its_output():
    """The file has each kind of block, of norm and of place. It must never be written again."""
    model, x, y = torch.load(Path(__file__).with_name("pickled_by_0.2.0.pt"), weights_only=False)
    assert len({block.kind for block in blocks_of(model)}) == 4
    assert_close(model(x), y)
    use_plain_form(model)
    assert_close(model(x), y)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_runs_its_own_blocks(duplicate, model, x):
    expected, twin = model(x), duplicate(model)
    wake(model)
    assert not torch.allclose(model(x), expected)
    assert torch.equal(twin(x), expected)


def test_blocks_outlive_conversion_to_synchronised_batch_norm(x):
    model = nn.Sequential(nn.Sequential(nn.BatchNorm1d(2), conv(), nn.BatchNorm1d(2)), Net())
    insert_non_local(model, ["0", "1.body", "1.body.0.bn"], example_input=x)
    insert_non_local(model, "0.0", example_input=x, channel_axis=-1)
    expected, keys = wake(model).eval()(x), list(model.state_dict())
    for _ in range(2):  # Lightning converts again what the user already has
        model = saved_and_loaded(nn.SyncBatchNorm.convert_sync_batchnorm(model)).eval()
        assert [type(block.norm) for block in blocks_of(model)] == [nn.SyncBatchNorm] * 4
        assert isinstance(model[1].body[0].bn, nn.SyncBatchNorm)
        assert list(model.state_dict()) == keys
        assert_close(model(x), expected)
    assert_blocks_follow(nn.Sequential(nn.SyncBatchNorm(2)), ["0"], x)


REASSIGNED = {
    "replaced": lambda layer: partial(layer.plain_class.forward, layer),
    "wrapped": lambda layer: torch.enable_grad()(layer.forward),
    "compiled": lambda layer: torch.compile(layer.forward, backend="eager", fullgraph=True),
}


@pytest.mark.parametrize("change", quick_for(REASSIGNED, *REASSIGNED.keys() - {"compiled"}))
def test_a_block_runs_once_when_its_layers_forward_is_reassigned(change, model, x):
    torch.compiler.reset()
    expected = model.eval()(x)
    for _ in range(2):
        for layer in (model.stem, model.body[0]):
            layer.forward = REASSIGNED[change](layer)
        assert_close(model(x), expected)
    if change == "replaced":
        twin = saved_and_loaded(model)
        assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), expected)
        wake(model)
        assert_close(twin(x), expected)


def test_state_dicts_load_with_and_without_the_blocks(model, x):
    fresh = insert_non_local(Net(), ["stem", "body.0", "body"], example_input=x).eval()
    baseline = Net().eval()
    missing, unexpected = fresh.load_state_dict(baseline.state_dict(), strict=False)
    owners = {key.partition(".non_local.")[0] for key in missing}
    assert owners == {"stem", "body.0", "body.1"}
    assert not unexpected
    assert torch.equal(fresh(x), baseline(x))

    fresh.load_state_dict(model.state_dict())
    assert torch.equal(fresh(x), model(x))


@pytest.mark.slow
def test_it_compiles_whole_even_after_its_twin_without_blocks(x):
    """Here torch would reuse the twin's graph for a block that was run by a hook."""
    baseline = Net()
    model = wake(insert_non_local(copy.deepcopy(baseline), "body.0.bn", example_input=x))
    for network in (baseline, model):
        actual, expected = (
            torch.compile(network, fullgraph=True, backend="aot_eager")(x),
            network(x),
        )
        assert_close(actual, expected)
    weights = list(blocks_of(model)[0].parameters())
    assert_close(*(torch.autograd.grad(y.square().sum(), weights) for y in (actual, expected)))


@pytest.mark.slow
def test_it_trains_under_ddp_as_in_one_process(model, x, tmp_path):
    """The processes are new, so this also loads a pickle where no block was ever inserted."""
    torch.save((model, x), tmp_path / "start.pt")
    start = copy.deepcopy(model.state_dict())
    subprocess.run([sys.executable, inserted.__file__, tmp_path], check=True, timeout=300)
    descend(model, x)
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), model.state_dict())
    assert not torch.equal(model.stem.non_local.g.weight, start["stem.non_local.g.weight"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda_each_replica_runs_its_own_block(model, x):
    model, x = model.cuda(), x.cuda()
    (replica,) = nn.parallel.replicate(model, [0])
    assert_close(replica(x), model(x))
    replica.stem.non_local.norm.bias = torch.ones(6, device="cuda")
    assert not torch.allclose(replica(x), model(x))
