from fractions import Fraction

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from checkpoints import make_blurring, write_checkpoint
from nlnet.errors import InputError
from nlnet.inference.predictor import Predictor
from nlnet.nn.equations import KINDS
from videos import write_video


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", 60, height=72, width=130)


@pytest.fixture
def predictor_of(tmp_path):
    return lambda **options: Predictor(
        write_checkpoint(tmp_path / "a.ckpt", **options), device="cpu"
    )


def write_spot(path, height, width, frame, x, y):
    """A black, lossless video of 40 frames, with a soft white spot in one."""
    rows, columns = np.mgrid[:height, :width]
    spot = np.rint(255 * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / 50)).astype(np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("png", rate=30)
        stream.height, stream.width, stream.pix_fmt = height, width, "rgb24"
        for number in range(40):
            pixels = np.dstack([spot * (number == frame)] * 3)
            picture = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            picture.pts, picture.time_base = number, Fraction(1, 30)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        {"geometry": "slowfast"},
        {"geometry": "slowfast", "nl_extent": "space", "nl_subsample": "after"},
        {"geometry": "slowfast", "nl_extent": "time"},
        {"geometry": "caffe2_128", "nl_subsample": "none", "clip": {"frames": 64, "stride": 1}},
    ],
    ids=["spacetime", "space", "time", "groups"],
)
def test_the_weights_give_the_output_that_the_block_gave_in_scoring(
    predictor_of, video, kind, options
):
    predictor = predictor_of(nl=kind, nl_at=["res2.0", "res3.0"], **options)
    block, calls = predictor.model.non_local["res3_0"], []
    with block.register_forward_hook(lambda _, x, z: calls.append((x[0].clone(), z.clone()))):
        scores = predictor.scores(video)
    ((x, z),) = calls
    attention = predictor.attention(video, block="res3.0")

    def pool(features, when):
        return F.max_pool3d(features, (1, 2, 2)) if block.subsample == when else features

    with torch.no_grad():
        g = pool(block.g(pool(x, "before").movedim(1, -1)).movedim(-1, 1), "after")[0]
        y = (torch.from_numpy(attention.weights) * g).sum((1, 2, 3))
        query = (0, slice(None), *attention.query_index)
        rebuilt = x[query] + block.norm(block.w_z(y)[None])[0]
    assert attention.weights.any()
    best = int(scores.argmax())
    assert attention.predicted == (
        best,
        f"class {best}",
        pytest.approx(scores[best].item(), abs=1e-5),
    )
    if kind == "dot_product":  # whose weights are 0 only outside the extent
        assert attention.reach == np.count_nonzero(attention.weights)
    torch.testing.assert_close(rebuilt, z[query], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("geometry", "subsample", "height", "width", "point"),
    [
        ("paper", "before", 160, 251, None),
        ("caffe2_32", "after", 251, 160, None),
        ("slowfast", "none", 160, 400, (395, 80)),  # outside the middle crop
        ("mmaction2", "before", 400, 160, (80, 3)),
    ],
)
def test_a_spot_in_a_video_draws_the_arrow_to_its_own_frame_and_pixel(
    predictor_of, tmp_path, geometry, subsample, height, width, point
):
    def weigh_by_brightness(model):
        make_blurring(model)
        model.non_local["res2_0"].theta.weight.zero_()
        model.non_local["res2_0"].theta.bias.fill_(1)

    predictor = predictor_of(
        **{"nl": "dot_product", "nl_at": "res2", "nl_subsample": subsample, "geometry": geometry},
        clip={"frames": 12, "stride": 2, "fps": 20, "test_size": 67, "mean": (0, 0, 0)},
        edit=weigh_by_brightness,
    )
    black = write_spot(tmp_path / "black.mov", height, width, None, 0, 0)
    grid = predictor.attention(black, point=point)
    assert grid.strongest() == []

    t, h, w = 1, len(grid.ys) // 2, len(grid.xs) // 2 - 1
    place = (grid.frames[t], grid.xs[w], grid.ys[h])
    attention = predictor.attention(
        write_spot(tmp_path / "spot.mov", height, width, *place), point=point
    )
    assert attention.strongest()[0][0][:3] == place
    # Equal weights on all four sides put the spot at the very centre.
    around = attention.weights[t, [h - 1, h + 1, h, h], [w, w, w - 1, w + 1]]
    np.testing.assert_allclose(around, around.mean(), rtol=0.02)
    if not point:
        assert attention.query.frame == place[0]
        assert np.hypot(attention.query.x - place[1], attention.query.y - place[2]) < 10


def test_of_two_pooled_frames_the_one_with_something_in_it_is_shown(predictor_of, tmp_path):
    predictor = predictor_of(geometry="slowfast")
    for frame in (16, 18):  # the clip is 12, 14, … 26
        attention = predictor.attention(write_spot(tmp_path / "a.mov", 48, 48, frame, 20, 20))
        assert (attention.times[1], attention.frames[1]) == (17, frame)


def test_a_default_query_is_one_with_weights_to_show(predictor_of, tmp_path):
    def silence_bright_queries(model):
        make_blurring(model)
        model.non_local["res2_0"].w_f.copy_(torch.tensor([-1, -1, 0, 0]))
        model.non_local["res2_0"].theta.bias.fill_(-0.5)

    options = {"nl": "concatenation", "nl_at": "res2", "geometry": "slowfast"}
    predictor = predictor_of(**options, clip={"mean": (0, 0, 0)}, edit=silence_bright_queries)
    spot = write_spot(tmp_path / "a.mov", 48, 48, 16, 20, 20)
    assert predictor.attention(spot, frame=16, point=(20, 20)).strongest() == []
    assert len(predictor.attention(spot).strongest()) == 20


def test_the_view_moves_to_hold_any_query(predictor_of, video):
    predictor = predictor_of(geometry="slowfast")
    for frame, x, y in [(0, 0, 0), (59, 129, 71), (7, 100, 30), (31, 65, 36)]:
        attention = predictor.attention(video, frame=frame, point=(x, y))
        left, top, right, bottom = attention.crop
        assert attention.query.frame == frame
        assert left <= x <= right <= 129.51
        assert top <= y <= bottom
        assert max(abs(attention.query.x - x), abs(attention.query.y - y)) < 8 * 1.5
        assert np.diff(attention.clip).tolist() == [2] * 7


def test_asking_for_the_default_query_gives_the_same_weights(predictor_of, video):
    predictor = predictor_of(clip={"frames": 16})
    default = predictor.attention(video)
    again = predictor.attention(video, frame=default.query.frame, point=default.query[1:3])
    assert again.query == default.query
    assert np.array_equal(again.weights, default.weights)


def test_a_video_shorter_than_a_clip_shows_its_last_frame(predictor_of, tmp_path):
    attention = predictor_of(geometry="slowfast").attention(write_video(tmp_path / "a.mp4", 3))
    assert attention.clip.tolist() == [0, *[2] * 7]
    assert attention.frames[1:].tolist() == [2, 2, 2]


@pytest.mark.parametrize("geometry", ["slowfast_nopool", "paper"])
def test_a_uniform_clip_is_the_one_that_is_scored(predictor_of, video, geometry):
    predictor = predictor_of(geometry=geometry, clip={"sampling": "uniform"})
    attention = predictor.attention(video, frame=50)
    parts = 8 // predictor.model.spec.frame_step
    assert sorted(set(attention.clip)) == [int(60 * (k + 0.5) / parts) for k in range(parts)]
    assert attention.query.frame == min(attention.frames, key=lambda frame: abs(frame - 50))
    assert attention.predicted[2] == pytest.approx(predictor.scores(video).max().item(), abs=1e-5)


def test_the_query_keeps_its_frame_at_an_uneven_frame_rate(predictor_of, tmp_path):
    video = write_video(tmp_path / "a.mp4", fps=60, times=[*range(60), *range(60, 300, 4)])
    predictor = predictor_of(geometry="slowfast_nopool", clip={"fps": 30})
    for frame, step in [(20, 4), (90, 1)]:  # a fifteenth of a second
        attention = predictor.attention(video, frame=frame)
        assert attention.query.frame == frame
        assert np.diff(attention.clip).tolist() == [step] * 7


def test_the_default_block_is_the_last_of_the_earliest_stage(predictor_of, video):
    predictor = predictor_of(depth=18, nl_at=["res4.0", "res3.1", "res3.0"])
    assert predictor.attention(video).block == "res3.1"


@pytest.mark.parametrize(
    ("options", "query", "message"),
    [
        ({"nl": "none"}, {}, "no non-local block"),
        ({}, {"block": "res4.0"}, "Choose from: res3.0"),
        ({}, {"frame": 60}, "from 0 to 59"),
        ({}, {"frame": -1}, "from 0 to 59"),
        ({}, {"point": (10, 72)}, "x from 0 to 129 and y from 0 to 71"),
        ({}, {"point": (float("nan"), 0)}, "outside"),
    ],
)
def test_a_bad_query_is_refused(predictor_of, video, options, query, message):
    with pytest.raises(InputError, match=message):
        predictor_of(**options).attention(video, **query)
