import io

import numpy as np
import pytest
import torch
from matplotlib.colors import to_hex
from matplotlib.patches import StepPatch

from nlnet.inference.timeline import CHOSEN, ROWS, ScoresOverTime


def draw(names, scores, multi_label=False):
    plot = ScoresOverTime(names, multi_label)
    for number, row in enumerate(scores):
        plot.add(60 + 2 * number, 62 + 2 * number, row)
    return plot.draw("folder/a.mp4")


@pytest.mark.parametrize("multi_label", [False, True])
def test_each_bar_is_its_windows_probability_in_its_classs_row(multi_label):
    scores = torch.tensor([[0.9, 0.6, 0.1], [0.2, 0.3, 0.4]])
    (axes,) = draw(["ant", "bee", "cow"], scores, multi_label).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["ant", "bee", "cow"]
    bars = np.zeros((2, 2, 3))  # [orange or not, windows, classes]
    for patch in (patch for patch in axes.patches if isinstance(patch, StepPatch)):
        tops, edges, floor = patch.get_data()
        assert edges.tolist() == [60, 62, 64]
        bars[int(to_hex(patch.get_facecolor()) == CHOSEN), :, round(float(floor))] = floor - tops
    np.testing.assert_allclose(bars.sum(0) / 0.9, scores, atol=1e-6)
    assert np.argwhere(bars[1] > 1e-6).tolist() == [[0, 0], [0, 1] if multi_label else [1, 2]]


def test_of_many_classes_the_predicted_ones_are_drawn():
    scores = torch.rand(3, 400, generator=torch.Generator().manual_seed(0)) / 400
    scores[[0, 1, 2], [399, 7, 250]] = 0.01
    (axes,) = draw([f"c{number}" for number in range(400)], scores).axes
    labels = {label.get_text() for label in axes.get_yticklabels()}
    assert len(labels) == ROWS
    assert labels >= {"c7", "c250", "c399"}


def test_any_name_is_drawn_without_a_warning(recwarn, caplog):
    figure = draw(["踢足球", r"$\nonsense$", "бег", "\U0010fffd", "x" * 500], torch.eye(5))
    figure.savefig(io.BytesIO())
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels[0] in ("踢足球", "class 0 (no font)")
    assert labels[1:4] == [r"$\nonsense$", "бег", "class 3 (no font)"]
    assert (recwarn.list, caplog.text) == ([], "")
