"""The motion head against a plain loop."""

import itertools

import pytest
import torch

from nlnet.models.build import build_model
from nlnet.models.head import EPS, STATISTICS, motion_statistics


def by_loops(x):
    """[C, T, H, W] -> each statistic [C]."""
    frames = x.shape[1]
    places = list(itertools.product(*map(range, x.shape[1:])))
    at = {(t, h, w): x[:, t, h, w] for t, h, w in places}
    usual = {(t, h, w): x[:, :, h, w].mean(1) for t, h, w in places}
    size = sum(at[p] @ at[p] for p in places) / len(places)
    weight = {p: ((at[p] - usual[p]).square().sum() / (size + EPS)) ** 2 + EPS for p in places}

    def weighted(value):
        return sum(weight[p] * value(p) for p in places) / sum(weight.values())

    moving = weighted(at.get)
    steps = [(at[t, h, w] - at[t - 1, h, w]) ** 2 for t, h, w in places if t]

    ys, xs = (torch.linspace(-1, 1, n, dtype=x.dtype) for n in x.shape[2:])
    frame = {t: [p for p in places if p[0] == t] for t in range(frames + 1)}
    middle = [
        sum(weight[p] * ys[p[1]] for p in frame[t]) / sum(weight[p] for p in frame[t])
        for t in range(frames)
    ]
    level = {p: ys[p[1]] - middle[p[0]] for p in places}
    deviation = (weighted(lambda p: level[p] ** 2) + EPS).sqrt()

    def speed(p, axis, scale):
        later = frame[p[0] + 1]
        alike = {q: (20 * torch.cosine_similarity(at[p], at[q], 0)).exp() for q in later}
        return abs(
            sum(alike[q] / sum(alike.values()) * (scale[q[axis]] - scale[p[axis]]) for q in later)
        )

    def covariance(value):
        return weighted(lambda p: value(p) * (at[p] - moving))

    return {
        "mean": sum(at.values()) / len(places),
        "moving": moving,
        "contrast": weighted(lambda p: at[p] - usual[p]),
        "spread": (weighted(lambda p: (at[p] - moving) ** 2) + EPS).sqrt(),
        "change": (sum(steps) / len(steps) + EPS).sqrt(),
        "trend": covariance(lambda p: 2 * p[0] / (frames - 1) - 1),
        "height": covariance(lambda p: level[p] / deviation),
        "reach": covariance(lambda p: abs(level[p]) / deviation),
        "rising": covariance(lambda p: speed(p, 1, ys)),
        "crossing": covariance(lambda p: speed(p, 2, xs)),
    }


def test_the_statistics_are_those_of_a_plain_loop():
    torch.manual_seed(0)
    x = torch.randn(2, 5, 4, 2, 3, dtype=torch.float64)
    for clip, actual in zip(x, motion_statistics(x), strict=True):
        expected = by_loops(clip)
        torch.testing.assert_close(actual, torch.stack([expected[name] for name in STATISTICS]))


def test_reversing_a_clip_negates_the_trend():
    torch.manual_seed(0)
    x = torch.randn(1, 3, 5, 2, 2, dtype=torch.float64)
    forwards, backwards = (
        motion_statistics(y)[:, STATISTICS.index("trend")] for y in (x, x.flip(2))
    )
    assert forwards.abs().min() > 1e-3
    torch.testing.assert_close(backwards, -forwards)


@pytest.mark.parametrize(("frames", "scale"), [(1, 1), (4, 1), (4, 0)])
def test_a_still_clip_gives_its_mean_and_finite_gradients(frames, scale):
    torch.manual_seed(0)
    image = (scale * torch.randn(1, 3, 1, 2, 2)).requires_grad_()
    statistics = motion_statistics(image.expand(-1, -1, frames, -1, -1))
    torch.testing.assert_close(statistics[:, STATISTICS.index("moving")], image.mean((2, 3, 4)))
    assert torch.autograd.grad(statistics.sum(), image)[0].isfinite().all()


def test_after_a_few_steps_the_head_tests_as_it_trains():
    torch.manual_seed(0)
    head = build_model(depth=10, width=2, head="motion", dropout=0, num_classes=3).head
    torch.nn.init.normal_(head.fc.weight, std=0.1)
    x = 5 + 0.1 * torch.randn(200, 16, 4, 2, 2)
    trained = [head(x) for _ in range(3)][-1]
    torch.testing.assert_close(head.eval()(x), trained, atol=0.02, rtol=0)
