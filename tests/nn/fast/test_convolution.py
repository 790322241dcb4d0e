"""Each rewrite of a convolution, against torch's own in float64."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from blocks import error
from nlnet import build_model
from nlnet.nn.fast.convolution import convolve, guarded_convolutions


def worst_error(actual, expected, x, weight):
    """Of the output, and of the gradients of x and the weights."""
    direction = torch.randn_like(expected)
    results = [
        (y, *torch.autograd.grad(y, [x, weight], direction.to(y.dtype))) for y in (actual, expected)
    ]
    assert actual.shape == expected.shape
    return max(map(error, *results))


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(("autocast", "limit"), [(False, 1e-5), (True, 0.02)])
@pytest.mark.parametrize("kernel", [(1, 1, 1), (3, 1, 1), (1, 3, 3), (3, 3, 3), (5, 7, 7)])
def test_small_maps_get_the_same_values_and_gradients(kernel, autocast, limit):
    torch.manual_seed(0)
    weight = torch.randn(32, 32, *kernel, requires_grad=True)
    for sizes, stride in itertools.product([(1, 1, 1), (2, 1, 2), (2, 8, 8), (4, 2, 3)], [1, 2]):
        x = torch.randn(2, *sizes, 32).movedim(-1, 1).requires_grad_()
        settings = [stride] * 3, [span // 2 for span in kernel], [1] * 3, 1
        with torch.autocast("cpu", enabled=autocast):
            actual = convolve(x, weight, None, *settings)
        expected = F.conv3d(x.double(), weight.double(), None, *settings)
        assert worst_error(actual, expected, x, weight) < limit


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("kernel", [(1, 1, 1), (1, 3, 3), (3, 1, 1)])
@pytest.mark.parametrize("stride", [(1, 1, 1), (1, 2, 2), (2, 2, 2)])
def test_a_single_clip_gets_the_same_values_and_gradients(kernel, stride, monkeypatch):
    monkeypatch.setattr("nlnet.nn.fast.convolution.LARGE", 0)
    torch.manual_seed(0)
    weight = torch.randn(8, 16, *kernel, requires_grad=True)
    x = torch.randn(1, 4, 6, 5, 16).movedim(-1, 1).requires_grad_()
    settings = stride, [span // 2 for span in kernel], [1] * 3, 1
    expected = F.conv3d(x.double(), weight.double(), None, *settings)
    assert worst_error(convolve(x, weight, None, *settings), expected, x, weight) < 1e-5


@pytest.mark.parametrize(("autocast", "limit"), [(False, 1e-5), (True, 0.01)])
@pytest.mark.parametrize("kernel", [(3, 3, 3), (5, 1, 1), (1, 3, 5)])
def test_a_channelwise_convolution_gets_the_same_values_and_gradients(kernel, autocast, limit):
    torch.manual_seed(0)
    weight, bias = torch.randn(22, 1, *kernel, requires_grad=True), torch.randn(22)
    sizes = [(5, 9, 8), (6, 4, 6), (5, 3, 5), (2, 2, 2)]  # down to those that the guards take
    for size, step, batch in itertools.product(sizes, [1, 2], [1, 3]):
        x = torch.randn(batch, *size, 22).movedim(-1, 1).requires_grad_()
        settings = (1, step, step), [span // 2 for span in kernel], [1] * 3, 22
        with torch.autocast("cpu", enabled=autocast):
            actual = convolve(x, weight, bias, *settings)
        expected = F.conv3d(x.double(), weight.double(), bias.double(), *settings)
        assert worst_error(actual, expected, x, weight) < limit


def test_taps_that_meet_only_padding_cost_nothing():
    x, weight = torch.randn(1, 4, 1, 2, 1), torch.randn(6, 4, 3, 3, 3)
    with FlopCounterMode(display=False) as counter:
        convolve(x, weight, None, (1, 2, 1), (1, 1, 1), (1, 1, 1), 1)
    assert counter.get_total_flops() == 2 * 6 * x.numel()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("kind", "kernel", "options", "sizes"),
    [
        (nn.Conv3d, 3, {"padding": 1}, (2, 8, 8)),
        (nn.Conv3d, (3, 1, 1), {"padding": "same"}, (2, 8, 8)),
        (nn.Conv3d, (4, 3, 2), {"padding": "same"}, (2, 8, 8)),
        (nn.Conv3d, 3, {"padding": 2, "dilation": 2}, (4, 8, 8)),
        (nn.Conv3d, 3, {"padding": 1, "groups": 32}, (2, 8, 8)),
        (nn.Conv3d, 3, {"padding": "valid"}, (3, 8, 8)),
        (nn.Conv2d, 3, {"padding": 1, "stride": 2}, (1, 1)),
        (nn.Conv2d, 7, {"padding": (3, 2)}, (2, 4)),
        (nn.Conv2d, 3, {"padding": 1, "stride": 4}, (9, 3)),
        (nn.Conv2d, 2, {"padding": 1, "stride": 3}, (8, 2)),
        (nn.Conv2d, 2, {"stride": 2}, (5, 3)),
        (nn.Conv2d, 1, {"stride": 2}, (2, 2)),
        (nn.Conv1d, 5, {"padding": 2}, (2,)),
    ],
)
def test_anybodys_layer_gets_the_right_gradients_in_bfloat16(kind, kernel, options, sizes):
    torch.manual_seed(0)
    layer, x = kind(32, 32, kernel, **options), torch.randn(2, 32, *sizes, requires_grad=True)
    with torch.autocast("cpu"), guarded_convolutions(x):
        actual = layer(x)
    exact = {name: weight.double() for name, weight in layer.named_parameters()}
    expected = torch.func.functional_call(layer, exact, x.double())
    assert worst_error(actual, expected, x, layer.weight) < 0.02


class RefuseFaultyShapes(TorchDispatchMode):
    """The faults depend on the processor and on what memory held, so values may not show them."""

    calls = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        y = function(*args, **kwargs or {})
        if function is torch.ops.aten.convolution.default:
            self.calls += 1
            x, weight, _, strides = args[:4]
            for size, taps, stride, outputs in zip(
                x.shape[2:], weight.shape[2:], strides, y.shape[2:], strict=True
            ):
                assert size >= max(taps, stride)
                assert outputs > 1 or stride == 1
        return y


@pytest.mark.parametrize("learns", [True, False])
def test_no_shape_that_onednn_gets_wrong_reaches_it(learns):
    torch.manual_seed(0)
    for taps, stride, size in itertools.product([1, 2, 3, 7], [1, 2, 4], [1, 2, 3, 5]):
        x, weight = torch.randn(2, 4, 2, 8, size), torch.randn(4, 4, 1, taps, taps)
        settings = None, (1, stride, stride), (0, taps // 2, taps // 2), (1, 1, 1), 1
        with torch.set_grad_enabled(learns), torch.autocast("cpu"), RefuseFaultyShapes() as watch:
            ours = convolve(x, weight, *settings)
            with guarded_convolutions(x):
                theirs = F.conv3d(x, weight, *settings)
        expected = F.conv3d(x, weight, *settings)
        assert watch.calls == 2
        assert ours.shape == theirs.shape == expected.shape
        assert max(error(ours, expected), error(theirs, expected)) < 0.02


def test_nor_does_one_of_a_frozen_layer():
    model, x = build_model("c2d", 10, width=2), torch.randn(2, 4, 2, 2, 2)
    model.frozen_prefix = ("mine",)
    with torch.autocast("cpu"), RefuseFaultyShapes() as watch:
        model.run([("mine", nn.Conv3d(4, 4, 3, stride=2, padding=1))], x)
    assert watch.calls == 1


def test_an_input_that_is_too_small_is_still_refused():
    x = torch.randn(1, 4, 2, 8)
    with torch.autocast("cpu"), guarded_convolutions(x), pytest.raises(RuntimeError, match="size"):
        nn.Conv2d(4, 4, 3, stride=2)(x)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_layer_norm_sums_its_gradients_in_float32(compiled):
    torch.compiler.reset()
    torch.manual_seed(0)
    norm, x = nn.LayerNorm(8), torch.randn(20_000, 8).bfloat16()
    direction = torch.rand_like(x)

    def guarded(x):
        with guarded_convolutions(x):
            return norm(x)

    run = torch.compile(guarded, fullgraph=True, backend="aot_eager") if compiled else guarded
    with torch.autocast("cpu"):
        y = run(x)
    assert y.dtype == torch.bfloat16
    actual = torch.autograd.grad(y, [norm.weight, norm.bias], direction)
    expected = torch.autograd.grad(norm(x.float()), [norm.weight, norm.bias], direction.float())
    assert max(map(error, actual, expected)) < 1e-4
