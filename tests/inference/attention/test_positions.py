import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from checkpoints import make_blurring
from nlnet.data.transforms import scale_short_side
from nlnet.inference.attention.positions import Axis, layer_axes
from nlnet.models.base import VideoModel
from nlnet.models.build import build_model
from nlnet.models.geometry import GEOMETRIES

NETWORKS = [("c2d", 10, "res3.0", name) for name in GEOMETRIES] + [
    ("i3d", 10, "res3.0", "paper"),
    ("i3d", 18, "res2.1", "caffe2_32"),
    ("i3d", 50, "res3.1", "mmaction2"),
    ("i3d_3x3x3", 50, "res3.0", "caffe2_8"),
    ("c2d", 10, "res4.0", "caffe2_8"),
]


@pytest.mark.parametrize(("arch", "depth", "place", "geometry"), NETWORKS)
def test_centres_are_the_middles_of_what_each_position_responds_to(arch, depth, place, geometry):
    options = {"nl": "dot_product", "nl_at": [place], "nl_extent": "space", "geometry": geometry}
    model = build_model(arch, depth, width=1, **options).eval()
    make_blurring(model)
    (block,) = model.non_local.values()
    inputs = []
    block.register_forward_pre_hook(lambda _, x: inputs.append(x[0].clone()))

    for axis, length in enumerate((101, 150, 141)):
        # Clip k is black but for its k-th frame, row or column.
        shape = [8, 5, 6]
        shape[axis] = length
        slabs = torch.eye(length).reshape(length, 1, *(n if n == length else 1 for n in shape))
        with torch.no_grad():
            model.features(slabs.expand(length, 3, *shape))
        lit = inputs.pop().movedim(2 + axis, 0).flatten(2).amax(2) > 0  # [positions, k]
        first, last = np.array([row.nonzero()[[0, -1], 0].tolist() for row in lit]).T
        whole = last - first == max(last - first)  # the other fields are cut by an edge

        centres = layer_axes(model, place, shape)[axis].centres
        assert len(centres) == len(lit)
        assert whole.sum() >= 2
        assert centres[whole].tolist() == ((first + last) / 2)[whole].tolist()


class Unusual(VideoModel):
    """Functions, nesting, dilation, uneven padding, 2D layers on frames, and a reshape."""

    def __init__(self):
        super().__init__()
        self.flat = nn.Sequential(nn.Sequential(nn.Conv2d(3, 1, 3, 2, dilation=2), nn.AvgPool2d(2)))
        self.same = nn.Conv3d(1, 1, (2, 3, 3), padding="same")

    def layers(self):
        yield "patches", lambda x: x.unflatten(4, (-1, 2)).mean(5)
        yield "frames", lambda x: self.flat(x[0].transpose(0, 1)).transpose(0, 1)[None]
        yield "shift", lambda x: x + F.pad(x, (0, 0, 0, 0, 1, 1))[:, :, 1:-1]
        yield "skip", lambda x: self.same(x[:, :, 1::2])
        yield "pool", lambda x: F.max_pool3d(F.pad(x, (0, 1, 2, 0)), 3, (1, 2, 2))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("axis", range(3))
def test_centres_are_right_for_a_backbone_of_any_make(axis):
    model, shape = Unusual().requires_grad_(False), (20, 56, 112)
    make_blurring(model)
    with torch.inference_mode():
        centres = layer_axes(model, "pool", shape)[axis].centres
    lit = []
    for k in range(shape[axis]):
        x = torch.zeros(1, 3, *shape).index_fill(2 + axis, torch.tensor(k), 1)
        for _, layer in model.layers():
            x = layer(x)
        lit.append(x.select(2 + axis, len(centres) // 2).max() > 0)
    assert x.shape[2 + axis] == len(centres)
    assert centres[len(centres) // 2] == np.flatnonzero(lit)[[0, -1]].mean()


@pytest.mark.parametrize(("height", "width"), [(90, 251), (21, 40)])
def test_a_pixel_of_a_crop_maps_to_the_pixel_that_it_came_from(height, width):
    ramp = torch.arange(float(width)).expand(3, height, width).permute(1, 2, 0)
    row = scale_short_side(ramp, 32)[0, :, 0]
    centres = Axis(32).in_original(9, width / len(row)).centres
    np.testing.assert_allclose(centres, row[9:41], atol=0.05)
