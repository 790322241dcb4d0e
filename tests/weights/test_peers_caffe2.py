"""The release's models against a computation from their blobs that shares no code with nlnet."""

import pickle

import pytest
import torch
import torch.nn.functional as F

from nlnet.errors import InputError
from nlnet.weights.peers.convert import convert

WIDTH, CLASSES = 4, 5


class Release:
    """The released network, narrower. It draws each blob when it first needs it."""

    def __init__(self, *, i3d, res4, places, affine, time_stride, kind="embedded_gaussian"):
        self.i3d, self.res4, self.places, self.kind = i3d, res4, places, kind
        self.affine, self.time_stride = affine, time_stride
        self.blobs = {}
        self.random = torch.Generator().manual_seed(0)

    def blob(self, name, *shape, low=-0.1, high=0.1):
        self.blobs[name] = torch.empty(shape).uniform_(low, high, generator=self.random)
        return self.blobs[name].double()

    def conv(self, x, name, channels, kernel=(1, 1, 1), stride=1, bias=False, gain=1.0):
        bound = gain * (3 / (x.shape[1] * kernel[0] * kernel[1] * kernel[2])) ** 0.5
        weight = self.blob(f"{name}_w", channels, x.shape[1], *kernel, low=-bound, high=bound)
        shift = self.blob(f"{name}_b", channels) if bias else None
        return F.conv3d(x, weight, shift, stride, [size // 2 for size in kernel])

    def norm(self, x, name, gain=1.0):
        x, channels = x.movedim(1, -1), x.shape[1]
        if not self.affine:
            variance = self.blob(f"{name}_bn_riv", channels, low=0.5, high=2)
            x = (x - self.blob(f"{name}_bn_rm", channels)) / (variance + 1e-5).sqrt()
        scale = self.blob(f"{name}_bn_s", channels, low=0.8 * gain, high=1.2 * gain)
        return (x * scale + self.blob(f"{name}_bn_b", channels)).movedim(-1, 1)

    def residual(self, x, name, width, time, stride):
        a, b, c, shortcut = (f"{name}_branch{part}" for part in ("2a", "2b", "2c", "1"))
        y = self.norm(self.conv(x, a, width, (time, 1, 1)), a).relu()
        y = self.norm(self.conv(y, b, width, (1, 3, 3), (1, stride, stride)), b).relu()
        y = self.norm(self.conv(y, c, 4 * width), c, gain=0.3)
        if x.shape != y.shape:
            x = self.norm(self.conv(x, shortcut, 4 * width, stride=(1, stride, stride)), shortcut)
        return (x + y).relu()

    def non_local(self, x, name, run):
        inner, pooled = x.shape[1] // 2, F.max_pool3d(x, (1, 2, 2))
        theta = self.conv(x, f"{name}_theta", inner, bias=True)
        phi = self.conv(pooled, f"{name}_phi", inner, bias=True)
        g = self.conv(pooled, f"{name}_g", inner, bias=True)
        runs = []
        for query, key, value in zip(*(t.split(run, 2) for t in (theta, phi, g)), strict=True):
            f = query.flatten(2).mT @ key.flatten(2)
            f = f / f.shape[-1] if self.kind == "dot_product" else (f / inner**0.5).softmax(-1)
            runs.append((value.flatten(2) @ f.mT).reshape(query.shape))
        z = self.conv(torch.cat(runs, 2), f"{name}_out", x.shape[1], bias=True, gain=0.5)
        return x + (z if self.affine else self.norm(z, name))

    def log_probabilities(self, clip):
        step = self.time_stride
        x = self.conv(clip.double(), "conv1", WIDTH, (5 if self.i3d else 1, 7, 7), (step, 2, 2))
        x = F.max_pool3d(self.norm(x, "res_conv1").relu(), (step, 3, 3), (step, 2, 2))
        inflated = {2: "111", 3: "1010", 4: ("10" * 12)[: self.res4], 5: "010"}
        for stage, pattern in inflated.items():
            for index, flag in enumerate(pattern):
                time = 3 if self.i3d and flag == "1" else 1
                stride = 2 if stage > 2 and index == 0 else 1
                x = self.residual(x, f"res{stage}_{index}", WIDTH << (stage - 2), time, stride)
                if f"res{stage}.{index}" in self.places:
                    run = 4 if self.affine and stage == 3 else x.shape[2]
                    x = self.non_local(x, f"nonlocal_conv{stage}_{index}", run)
            if stage == 2:
                x = F.max_pool3d(x, (2, 1, 1))
        x = F.avg_pool3d(x, (x.shape[2], min(7, x.shape[3]), min(7, x.shape[4])), stride=1)
        logits = self.conv(x, "pred", CLASSES, bias=True)
        return logits.softmax(1).mean((2, 3, 4)).log().float()

    def save(self, path):
        blobs = {name: blob.numpy() for name, blob in self.blobs.items()}
        blobs |= {"pred_w_momentum": blobs["pred_w"], "lr": 0.01, "model_iter": 400000}
        path.write_bytes(pickle.dumps({"blobs": blobs}, protocol=2))
        return path


FIVE = ["res3.1", "res3.3", "res4.1", "res4.3", "res4.5"]
R101_FIVE = ["res3.1", "res3.3", "res4.6", "res4.13", "res4.20"]


@pytest.mark.parametrize(
    ("frames", "stride", "network"),
    [
        (8, 8, {"i3d": False, "res4": 6, "places": [], "affine": False, "time_stride": 1}),
        (32, 2, {"i3d": True, "res4": 23, "places": R101_FIVE, "affine": False, "time_stride": 2}),
        (32, 4, {"i3d": True, "res4": 6, "places": FIVE, "affine": True, "time_stride": 1}),
        (128, 1, {"i3d": True, "res4": 6, "places": FIVE, "affine": True, "time_stride": 2}),
        (128, 1, {"i3d": False, "res4": 23, "places": [], "affine": True, "time_stride": 2}),
    ],
)
def test_import_computes_what_the_release_does(frames, stride, network, tmp_path):
    release = Release(**network)
    # The shortest clip is wider than the training crop, so that the head slides.
    clip = torch.randn(1, 3, frames, 32, 256 if frames == 8 else 48, generator=release.random)
    expected = release.log_probabilities(clip)

    checkpoint = convert(release.save(tmp_path / "model.pkl"), "caffe2", frames=frames)

    with torch.no_grad():
        found = checkpoint.build()(clip).log_softmax(-1)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
    assert checkpoint.spec.places == network["places"]
    assert checkpoint.spec.frozen_bn == network["affine"]
    clips = checkpoint.preprocessing
    assert (clips.frames, clips.stride, clips.fps) == (frames, stride, None)
    assert (clips.mean, clips.std) == ((0.45,) * 3, (0.225,) * 3)


def test_dot_product_comes_from_the_option(tmp_path):
    places = ["res2.0", "res5.2"]
    release = Release(
        i3d=False, res4=6, places=places, affine=False, time_stride=1, kind="dot_product"
    )
    clip = torch.randn(1, 3, 8, 64, 64, generator=release.random)
    expected = release.log_probabilities(clip)
    model = convert(release.save(tmp_path / "m.pkl"), "caffe2", frames=8, nl="dot_product").build()
    torch.testing.assert_close(model(clip).log_softmax(-1), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("affine", "source", "frames", "message"),
    [
        (False, "caffe2", None, "Add --frames 8 or --frames 32"),
        (False, "caffe2", 128, "--frames 128 does not fit.*Use --frames 8 or --frames 32"),
        (True, "caffe2", None, "Add --frames 32 or --frames 128"),
        (True, "caffe2", 8, "--frames 8 does not fit"),
        (True, "slowfast", None, "Use --from caffe2"),
    ],
)
def test_clip_length_is_never_guessed(affine, source, frames, message, tmp_path):
    release = Release(i3d=True, res4=6, places=[], affine=affine, time_stride=1)
    release.log_probabilities(torch.zeros(1, 3, 2, 32, 32))
    with pytest.raises(InputError, match=message):
        convert(release.save(tmp_path / "model.pkl"), source, frames=frames)


def test_lost_statistics_are_not_taken_for_frozen_batch_norm(tmp_path):
    release = Release(i3d=True, res4=6, places=[], affine=False, time_stride=1)
    release.log_probabilities(torch.zeros(1, 3, 2, 32, 32))
    del release.blobs["res_conv1_bn_rm"], release.blobs["res_conv1_bn_riv"]
    with pytest.raises(InputError, match="2 missing: res_conv1_bn_rm, res_conv1_bn_riv"):
        convert(release.save(tmp_path / "model.pkl"), "caffe2", frames=32)
