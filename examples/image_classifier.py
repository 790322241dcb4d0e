"""Insert a block into an image classifier, and train it beside its twin without one.

Each image has a red or blue square at its left edge, and another at its right. The label says
whether they match. The task is made to need the block: no convolution here sees both squares, and
the head only adds up what the convolutions found. Such a sum can get at most three of the four
pairs of colours right, so the baseline may reach 75%.
"""

import copy
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn

import nlnet

COLOURS = torch.tensor([[1.0, 0, 0], [0, 0, 1]])
SIZE, SQUARE = 16, 3


def draw(count):
    """Images [count, 3, SIZE, SIZE], and labels that are 1 where the squares match."""
    left, right = torch.randint(2, (2, count))
    images = 0.1 * torch.randn(count, 3, SIZE, SIZE)
    for colour, columns in ((left, slice(SQUARE)), (right, slice(-SQUARE, None))):
        below_top = torch.arange(SIZE) - torch.randint(SIZE - SQUARE + 1, (count, 1))
        rows = (below_top >= 0) & (below_top < SQUARE)
        images[..., columns] += COLOURS[colour][:, :, None, None] * rows[:, None, :, None]
    return images, (left == right).long()


def stage(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def train(model):
    torch.manual_seed(1)  # the same images for every model
    optimiser = torch.optim.Adam(model.train().parameters(), lr=0.01)
    for _ in range(150):
        images, labels = draw(32)
        optimiser.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimiser.step()


@torch.no_grad()
def predict(model, images):
    return model.eval()(images)


if __name__ == "__main__":
    torch.manual_seed(0)
    images, labels = draw(1000)
    baseline = nn.Sequential(
        OrderedDict(
            stage1=stage(3, 16),
            stage2=stage(16, 32),
            stage3=nn.Sequential(nn.Conv2d(32, 32, 1), nn.ReLU()),
            head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2)),
        )
    )
    model = nlnet.insert_non_local(copy.deepcopy(baseline), ["stage2"], example_input=images[:1])
    change = (predict(model, images) - predict(baseline, images)).abs().max()
    print(f"largest change in a logit on insertion: {change:g}")

    for name, network in (("baseline", baseline), ("with a non-local block", model)):
        train(network)
        correct = predict(network, images).argmax(dim=1) == labels
        print(f"{name}: {correct.float().mean():.1%}")
