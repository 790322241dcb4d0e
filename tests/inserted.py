"""Helpers for testing `insert_non_local`, and a network that other processes can unpickle."""

import copy
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

from nlnet import NonLocalBlock, insert_non_local


class Unit(nn.Module):
    """Uses one in-place ReLU twice, as torchvision's residual blocks do."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(6, 6, 3, padding=1)
        self.bn = nn.BatchNorm1d(6)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(x + self.relu(self.bn(self.conv(x))))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(2, 6, 1)
        self.body = nn.Sequential(Unit(), Unit())
        self.unused = nn.Conv1d(6, 6, 1)
        self.unused.requires_grad_(False)
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.body(self.stem(x)).view(len(x), 6, -1).mean(-1))


def conv(inputs=2, outputs=2):
    return nn.Conv1d(inputs, outputs, 1)


def blocks_of(model):
    return [module for module in model.modules() if isinstance(module, NonLocalBlock)]


def wake(model):
    """Give the blocks weights that make them far from the identity."""
    for block in blocks_of(model):
        nn.init.uniform_(block.norm.weight, 0.5, 1.5)
        for layer in (block.g, block.w_z):
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
            nn.init.normal_(layer.bias)
    return model


@torch.no_grad()
def assert_blocks_follow(model, names, x, run=lambda model, x: model(x), **options):
    """Insert blocks; at first nothing changes, and once awake they act on the named outputs."""
    reference, blocks = copy.deepcopy(model.eval()), {}
    before = run(reference, x)
    for name in names:
        earlier = blocks_of(model)
        assert insert_non_local(model, [name], example_input=x, **options) is model
        (blocks[name],) = set(blocks_of(model)) - set(earlier)

    assert_close(run(model, x), before, rtol=0, atol=0)
    kept = {key: value for key, value in model.state_dict().items() if ".non_local" not in key}
    assert list(kept) == list(reference.state_dict())
    assert all(map(torch.equal, kept.values(), reference.state_dict().values()))

    wake(model)
    axis = options.get("channel_axis", 1)
    for name, block in blocks.items():
        reference.get_submodule(name).register_forward_hook(
            lambda _, __, y, block=block: block(y.movedim(axis, 1)).movedim(1, axis), prepend=True
        )
    after = run(model, x)
    assert_close(after, run(reference, x))
    with pytest.raises(AssertionError):
        assert_close(after, before)


def descend(model, x):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):  # DDP finds an unused weight at the second step
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()


def train_one_rank(rank, folder):
    """One of two DDP processes, on its half of the batch."""
    torch.set_num_threads(1)
    model, x = torch.load(folder / "start.pt", weights_only=False)
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", store, timedelta(minutes=2), world_size=2, rank=rank)
    parallel = nn.parallel.DistributedDataParallel(model)
    with pytest.raises(ValueError, match="plain model"):
        insert_non_local(parallel, "module.body.0.bn", example_input=x)
    descend(parallel, x.chunk(2)[rank])
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    import torch._dynamo  # DDP needs it, and it is slow to import, so the ranks share this import

    torch.multiprocessing.start_processes(
        train_one_rank, (Path(sys.argv[1]),), nprocs=2, start_method="fork"
    )
