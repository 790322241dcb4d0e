from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
import pytest

from nlnet.inference.events import SWITCH_COST, find_events, likeliest_path


def network(names, multi_label=False):
    return SimpleNamespace(
        class_names=names,
        spec=SimpleNamespace(multi_label=multi_label),
        preprocessing=SimpleNamespace(background="idle"),
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_path_is_the_best_of_all(seed):
    p = np.random.default_rng(seed).dirichlet([0.2] * 3, 7) + 0.001

    def worth(path):
        changes = sum(a != b for a, b in pairwise(path))
        return np.log(p[range(7), path]).sum() - SWITCH_COST * changes

    assert worth(likeliest_path(p)) == pytest.approx(max(map(worth, product(range(3), repeat=7))))


def test_a_flicker_is_smoothed_and_a_boundary_lies_where_the_probabilities_cross():
    walk = np.array([0, 0, 0.2, 0.6, 1, 0.4, 1, 1, 0, 0])
    (event,) = find_events(np.stack([1 - walk, walk], 1), 100, 120, network(["idle", "walk"]))
    assert event == (106.5, 116, "walk", 0.8)  # The centres of steps 2 and 3 are 105 and 107.


def test_several_labels_overlap():
    p = np.array([[0, 0, 0, 0, 0, 1], [1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 0]], float).T
    events = find_events(p, 0, 6, network(["idle", "walk", "talk"], multi_label=True))
    assert events == [(0, 3, "walk", 1), (2, 5, "talk", 1)]
