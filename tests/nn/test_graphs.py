"""Blocks in torch's compiler and exporters, at sizes other than those that they recorded."""

import io

import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from blocks import RELATIVES, awake_block, awaken, each_block, each_kind, quick_for
from nlnet import insert_non_local
from nlnet.nn.equations import KINDS
from nlnet.nn.fast import precision

BLOCKS = (*KINDS, *RELATIVES)
WIDE = 136  # run directly, such a block takes its queries in chunks
FREE = dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)
# In a graph of torch 2.11, any pooling fixes whether each side is odd or even.
ODD = int(torch.__version__ >= "2.14")
SIZES = [(3, 6, 8), (2, 30, 12 + ODD), (5, 4 + ODD, 4)]  # on both sides of each rule about cost


@pytest.fixture(autouse=True)
def small_products_count_as_large(monkeypatch):
    monkeypatch.setattr(precision, "LARGE", 2**21)


def network(kind):
    torch.manual_seed(0)
    model, options = nn.Sequential(nn.Conv2d(2, WIDE, 1)), {"subsample": "before"}
    insert_non_local(
        model, "0", example_input=images(), kind=kind, **options if kind in KINDS else {}
    )
    return awaken(model, 0.1).eval()


def images(batch=3, height=6, width=8):
    return torch.randn(batch, 2, height, width)


def assert_same_at_each_size(run, model):
    for size in SIZES:
        x = images(*size)
        assert_close(run(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", quick_for(BLOCKS, "embedded_gaussian"))
def test_export_with_free_sizes(kind):
    model = network(kind)
    program = torch.export.export(model, (images(),), dynamic_shapes=(FREE,))
    assert_same_at_each_size(program.module(), model)


@each_block
@pytest.mark.slow
def test_one_compiled_graph_serves_every_size(kind):
    torch.compiler.reset()
    model, graphs = network(kind), []
    run = torch.compile(
        model, backend=lambda graph, _: graphs.append(graph) or graph, dynamic=True, fullgraph=True
    )
    run(images(3, 6, 8))
    assert_same_at_each_size(run, model)
    assert len(graphs) == 1


@pytest.mark.slow
def test_onnx_with_free_sizes_and_every_block():
    model = nn.Sequential(*(nn.Conv2d(2, 2, 1) for _ in BLOCKS))
    for name, kind in enumerate(BLOCKS):
        insert_non_local(model, str(name), example_input=images(), kind=kind)
    program = torch.onnx.export(
        awaken(model).eval(), (images(),), dynamic_shapes=(FREE,), input_names=["x"], verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    assert_same_at_each_size(lambda x: torch.tensor(session.run(None, {"x": x.numpy()})[0]), model)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
@each_kind
def test_a_traced_network_can_be_saved(kind):
    model, file = network(kind), io.BytesIO()
    torch.jit.save(torch.jit.trace(model, images(), check_trace=False), file)
    assert_same_at_each_size(torch.jit.load(io.BytesIO(file.getvalue())), model)


@pytest.mark.parametrize("kind", ["embedded_gaussian", "concatenation"])
@pytest.mark.slow
def test_a_mask_is_exported_and_compiled(kind):
    def inputs(*lengths):
        mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        return torch.randn(len(lengths), 4, max(lengths), dtype=torch.float64), mask

    torch.compiler.reset()
    block, free = awake_block(kind, subsample="before").eval(), torch.export.Dim.DYNAMIC
    shapes = {0: free, 2: free}, {0: free, 1: free}
    exported = torch.export.export(block, inputs(8, 5), dynamic_shapes=shapes).module()
    other = inputs(10 + ODD, 3, 6)
    assert_close(exported(*other), block(*other))
    compiled = torch.compile(block.train(), backend="eager", dynamic=True)
    assert_close(compiled(*other), block(*other))


@pytest.mark.slow
def test_positions_follow_a_free_number_of_frames():
    block, x = (
        awake_block("dot_product", position="time").eval(),
        torch.randn(2, 4, 7, 3, 3).double(),
    )
    program = torch.export.export(block, (x[:, :, :4].clone(),), dynamic_shapes=(FREE,))
    assert_close(program.module()(x), block(x))
