import numpy as np
import pytest
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, recall_score

from nlnet.report.answers import Answers
from nlnet.runs.scores import Scores

NAMES = ["ant", "bee", "cow"]


def answers(*seeds, targets=None):
    """Each seed is probabilities [videos, classes]. Every video is an ant, unless it is stated."""
    videos = [f"v{number}" for number in range(len(seeds[0]))]
    targets = np.zeros(len(videos), int) if targets is None else np.array(targets)
    return Answers([Scores(videos, NAMES, np.array(seed, np.float32), targets) for seed in seeds])


def test_mistakes_of_every_seed_come_first_and_then_those_that_rule_out_the_label():
    found = answers(
        [[0.0, 1.0, 0.0], [0.19, 0.8, 0.01], [0.01, 0.39, 0.6], [0.9, 0.1, 0], [0.3, 0.3, 0.4]],
        [[0.51, 0.49, 0], [0.19, 0.8, 0.01], [0.01, 0.29, 0.7], [0.9, 0.1, 0], [0.3, 0.6, 0.1]],
    )
    mistakes = [found[number] for number in found.mistakes()]
    assert [(each.video, each.about, each.wrong) for each in mistakes] == [
        *[("v2", "cow", 2), ("v1", "bee", 2), ("v4", "bee", 2), ("v0", "bee", 1)]
    ]
    assert (mistakes[0].probability, mistakes[0].label_probability) == pytest.approx((0.65, 0.01))
    assert found.unanimous() == 3


def test_with_several_labels_a_mistake_is_a_missed_or_an_added_one():
    probabilities = [[0.9, 0.3, 0.1], [0.9, 0.99, 0.6], [0.9, 0.1, 0.1], [0.1, 0.1, 0.8]]
    found = answers(probabilities, targets=[[1, 1, 0], [1, 0, 0], [1, 0, 0], [0, 0, 0]])
    mistakes = [found[number] for number in found.mistakes()]
    assert [(each.video, each.labels, each.about) for each in mistakes] == [
        *[("v1", ["ant"], "bee"), ("v3", [], "cow"), ("v0", ["ant", "bee"], "bee")]
    ]


def test_a_video_is_fixed_if_it_is_for_most_seeds():
    right, wrong = [0.8, 0.1, 0.1], [0.1, 0.8, 0.1]

    def row(*times_wrong):
        return answers(*([wrong if seed < n else right for n in times_wrong] for seed in range(4)))

    baseline, block = row(3, 4, 4, 0, 1), row(0, 0, 2, 4, 1)
    assert block.better_than(baseline) == [(1, 1), (0, 0)]
    assert baseline.better_than(block) == [(3, 3)]


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_scores_by_class_and_by_group_are_sklearns(multi_label):
    rng = np.random.default_rng(0)
    targets = rng.integers(2, size=(60, 3)) if multi_label else rng.integers(3, size=60)
    seeds, people = rng.random((2, 60, 3)), rng.choice(["ann", "bo"], 60)
    videos = np.array([f"v{number}" for number in range(60)])
    parts = []
    for p in seeds:  # each has its videos in another order
        order = rng.permutation(60)
        parts.append(Scores([*videos[order]], NAMES, p[order], targets[order], [*people[order]]))
    found = Answers(parts)

    if multi_label:
        by_class = [average_precision_score(targets, p, average=None) for p in seeds]
        chosen, counts = seeds > 0.5, targets.sum(0)
    else:
        chosen, counts = seeds.argmax(2), np.bincount(targets)
        by_class = [recall_score(targets, each, average=None) for each in chosen]
    expected = sorted(zip(100 * np.mean(by_class, 0), NAMES, counts, strict=True))
    assert [(each["score"], each["class"], each["videos"]) for each in found.by_class()] == [
        (pytest.approx(score, abs=0.01), name, count) for score, name, count in expected
    ]

    assert len(found.by_group()) == 2
    for each in found.by_group():
        kept = people == each["group"]
        both = np.concatenate([targets[kept]] * 2), np.concatenate(chosen[:, kept])
        score = f1_score(*both, average="micro") if multi_label else accuracy_score(*both)
        assert (each["score"], each["videos"]) == (pytest.approx(100 * score), kept.sum())
