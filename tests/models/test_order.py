"""Which came first, the red square or the green one? No single frame tells."""

from dataclasses import asdict

import pytest
import torch
import torch.nn.functional as F

from blocks import awaken
from nlnet import build_model, load_model
from nlnet.inference.export import export_onnx
from nlnet.models.spec import ModelSpec
from nlnet.nn.options import KINDS
from runs import train, write_classes

STEPS = 150


def clips(count):
    x = 0.1 * torch.randn(count, 3, 8, 16, 16)
    # In different pairs of frames, since the network pools each pair.
    frames = 2 * torch.rand(count, 4).argsort(1)[:, :2] + torch.randint(2, (count, 2))
    for clip, times in zip(x, frames, strict=True):
        for colour, (h, w) in enumerate(torch.randint(10, (2, 2))):
            clip[colour, times[colour], h : h + 6, w : w + 6] += 2
    return x, (frames[:, 0] < frames[:, 1]).long()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "position"), [("embedded_gaussian", "none"), *((kind, "time") for kind in KINDS)]
)
def test_c2d_learns_the_order_of_events_only_with_positions(kind, position):
    torch.manual_seed(0)
    options = {"width": 8, "num_classes": 2, "geometry": "slowfast", "dropout": 0}
    model = build_model("c2d", 10, nl=kind, nl_at="res3", nl_position=position, **options)
    optimiser = torch.optim.AdamW(model.use_fastest_layout().parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, STEPS, pct_start=0.1)
    for _ in range(STEPS):
        x, labels = clips(16)
        optimiser.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimiser.step()
        schedule.step()

    x, labels = clips(400)
    with torch.no_grad():
        accuracy = (model.eval()(x).argmax(1) == labels).float().mean().item()
    assert (0.95 < accuracy <= 1) if position == "time" else (0.4 < accuracy < 0.6)


def test_a_run_from_before_the_option_is_one_without_positions():
    now = ModelSpec(nl="gaussian", nl_position="none")
    stored = {key: value for key, value in asdict(now).items() if key != "nl_position"}
    assert ModelSpec(**stored).choices() == now.choices()
    assert ModelSpec(**stored, nl_position="time").choices() != now.choices()


@pytest.mark.slow
def test_a_run_with_positions_is_stored_and_exported_with_them(tmp_path):
    root, run = write_classes(tmp_path / "videos"), tmp_path / "run"
    result = train(root, run, "model.nl_position=time", "recipe.epochs=1")
    assert (result["model"]["nl"], result["model"]["nl_position"]) == ("embedded_gaussian", "time")
    model = load_model(run)
    assert awaken(model.non_local["res3_0"]).position == "time"
    difference, _ = export_onnx(model, tmp_path / "model.onnx")
    assert difference < 1e-4
