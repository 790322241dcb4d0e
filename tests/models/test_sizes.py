"""Shapes and sizes against the figures of the paper and of its other implementations."""

from functools import cache

import pytest

from nlnet.models.build import summarise
from nlnet.models.spec import ModelSpec


@cache
def sizes(**options):
    layers = summarise(ModelSpec(**options), 32, 224)
    return sum(row.parameters for row in layers), sum(row.multiply_adds for row in layers)


@pytest.mark.parametrize("arch", ["c2d", "i3d", "i3d_3x3x3"])
def test_table_1(arch):
    shapes = {row.name: row.shape for row in summarise(ModelSpec(arch=arch), 32, 224)}
    expected = {
        "conv1": (64, 16, 112, 112),
        "pool1": (64, 8, 56, 56),
        "res2.2": (256, 8, 56, 56),
        "pool2": (256, 4, 56, 56),
        "res3.3": (512, 4, 28, 28),
        "res4.5": (1024, 4, 14, 14),
        "res5.2": (2048, 4, 7, 7),
        "head": (400,),
    }
    assert {name: shapes[name] for name in expected} == expected


def test_c2d_r101():
    parameters, multiply_adds = sizes(depth=101)
    assert parameters == pytest.approx(43.2e6, rel=0.003)
    # With the stride on the first 1×1, as in the paper, that layer would cost a quarter.
    first_1x1 = 4 * (56**2 * 256 * 128 + 28**2 * 512 * 256 + 14**2 * 1024 * 512)
    assert multiply_adds - 0.75 * first_1x1 == pytest.approx(34.2e9, rel=0.005)


@pytest.mark.parametrize(
    ("options", "ratios"),
    [
        ({"arch": "i3d_3x3x3"}, (1.5, 1.8)),
        ({"arch": "i3d"}, (1.2, 1.5)),
        ({"nl": "embedded_gaussian", "nl_at": 5}, (1.2, 1.2)),
    ],
)
def test_table_2e(options, ratios):
    ours = [a / b for a, b in zip(sizes(depth=101, **options), sizes(depth=101), strict=True)]
    assert ours == pytest.approx(ratios, abs=0.05)


def test_i3d_r50_has_the_peers_parameter_counts():
    w_z_biases = 2 * 512 + 3 * 1024  # which MMAction2 leaves out
    assert round(sizes(arch="i3d")[0] / 1e6, 1) == 28.0
    assert sizes(arch="i3d", nl="embedded_gaussian", nl_at=5)[0] == 35_401_936
    assert sizes(arch="i3d", nl="dot_product", nl_at=5)[0] - w_z_biases == 35_397_840
    assert sizes(arch="i3d", nl="gaussian", nl_at=5)[0] - w_z_biases == 31_723_728


@pytest.mark.parametrize("kind", ["gaussian", "embedded_gaussian", "dot_product"])
def test_a_block_is_counted_as_the_plain_equations(kind):
    n, m, c, d = 4 * 28 * 28, 4 * 14 * 14, 512, 256
    scores = n * m * c if kind == "gaussian" else n * c * d + m * c * d + n * m * d
    expected = scores + m * c * d + n * m * d + n * d * c
    assert sizes(nl=kind, nl_at="res3")[1] - sizes()[1] == expected
