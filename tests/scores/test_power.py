import numpy as np
import pytest

from nlnet.runs.intervals import Evidence, bounds
from nlnet.runs.power import Noise
from nlnet.tables.notes import notes
from results import predicted, tables_of

SIZE = 50  # videos in a group


def experiments(rng, S, G, seed, group, both):
    """400 of them, in which a group's difference is a sum of three normal effects."""
    cells = seed * rng.normal(size=(400, S, 1)) + group * rng.normal(size=(400, 1, G))
    cells = cells + both * rng.normal(size=(400, S, G))
    by_seed = cells.mean(-1)
    return by_seed, (cells - by_seed[..., None]) / (G - 1)


@pytest.mark.parametrize("deviations", [(0.02, 0.01, 0.05), (0.002, 0.08, 0.05), (0, 0, 0.2)])
@pytest.mark.parametrize(("seeds", "times"), [(12, 1), (3, 4), (8, 3)])
def test_three_seeds_foretell_the_width_of_a_larger_experiment(deviations, seeds, times):
    rng, G = np.random.default_rng(0), 12
    pilots = zip(*experiments(rng, 3, G, *deviations), strict=True)
    noise = Noise.measured(Evidence(*pilot, G * SIZE, G) for pilot in pilots)
    larger = experiments(rng, seeds, G * times, *deviations)
    low, high = bounds(*larger, G * times * SIZE, G * times, difference=True)
    assert noise.half_width(seeds, times) == pytest.approx(50 * (high - low).mean(), rel=0.2)


@pytest.mark.parametrize(
    ("is_right", "advice"),
    [
        (lambda seed, group, video: video < (2, 5, 8)[seed], "seeds. More test groups would do"),
        (lambda seed, group, video: video < 2 + 6 * (group % 2), "test groups. More seeds would"),
    ],
)
def test_the_table_says_what_would_narrow_a_close_difference(tmp_path, is_right, advice):
    places = [(group, video) for group in range(30) for video in range(10)]
    groups, results = [f"g{group}" for group, _ in places], []
    for seed in range(3):
        for nl, rule in (("none", lambda s, g, video: video < 5), ("gaussian", is_right)):
            guesses = ["a" if rule(seed, *place) else "b" for place in places]
            results.append(predicted("a" * len(places), guesses, seed, nl, groups=groups))
    (table,) = tables_of(tmp_path, *results)
    (note,) = (note for note in notes(table, [table]) if "too close to tell" in note)
    assert note.startswith("nl=gaussian: ")
    assert advice in note


def test_the_table_promises_nothing_from_two_videos(tmp_path):
    results = [predicted("ab", "ab", seed, nl) for seed in range(3) for nl in ("none", "gaussian")]
    (table,) = tables_of(tmp_path, *results)
    assert "No difference can show on so few test videos" in " ".join(notes(table, [table]))


def test_larger_groups_and_fewer_seeds_are_expected_to_give_wider_intervals():
    many, few = Noise.expected([10] * 300), Noise.expected([1000] * 3)
    assert many.half_width(10) < many.half_width(3) < few.half_width(3)
    assert many.half_width(many.seeds_for(1.0)) <= 1 < many.half_width(many.seeds_for(1.0) - 1)
