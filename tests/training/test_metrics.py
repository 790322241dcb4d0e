import pytest
import torch
from sklearn.metrics import average_precision_score, balanced_accuracy_score, top_k_accuracy_score

from nlnet.data.clips import Views
from nlnet.inference.views import score_views
from nlnet.models.build import build_model
from nlnet.preprocessing import Preprocessing
from nlnet.runs.scores import Scores


def accuracy(scores, targets):
    return Scores(["video"] * len(scores), [], scores.numpy(), targets.numpy()).metrics()


def test_accuracy_over_videos_and_over_classes():
    torch.manual_seed(0)
    scores, targets = torch.rand(200, 9), (9 * torch.rand(200) ** 3).long()
    expected = {f"top{k}": 100 * top_k_accuracy_score(targets, scores, k=k) for k in (1, 5)}
    expected["mean_class"] = 100 * balanced_accuracy_score(targets, scores.argmax(1))
    assert accuracy(scores, targets) == pytest.approx(expected)


def test_two_classes_have_a_top_5():
    scores = torch.tensor([[0.9, 0.1], [0.8, 0.2]])
    assert accuracy(scores, torch.tensor([0, 1])) == {"top1": 50, "top5": 100, "mean_class": 50}


def test_a_tie_goes_to_the_first_class_as_in_the_predictions():
    scores, targets = torch.ones(8, 8), torch.arange(8)
    assert accuracy(scores, targets) == {"top1": 12.5, "top5": 62.5, "mean_class": 12.5}


def test_mean_average_precision_with_ties_and_an_absent_class():
    torch.manual_seed(0)
    scores, targets = torch.rand(80, 6).round(decimals=1), (torch.rand(80, 6) < 0.2).float()
    targets[:, 0] = 0
    expected = 100 * average_precision_score(targets[:, 1:], scores[:, 1:])
    assert accuracy(scores, targets) == pytest.approx({"map": expected})


@pytest.mark.parametrize("multi_label", [False, True])
@torch.no_grad()
def test_a_video_pools_the_probabilities_of_all_its_views(multi_label, monkeypatch):
    torch.manual_seed(0)
    model = build_model(depth=10, width=4, num_classes=3, multi_label=multi_label).eval()
    torch.nn.init.normal_(model.head.fc.weight, std=5)
    model.preprocessing = Preprocessing(
        frames=2, stride=1, fps=None, test_size=16, test_clips=2, test_crops=3
    )
    frames = torch.randint(256, (3, 16, 24, 3), dtype=torch.uint8)
    views = [frames[t : t + 2, :, x : x + 16] for t in (0, 1) for x in (0, 4, 8)]
    logits = model(model.preprocessing.normalise(torch.stack(views)))
    expected = logits.sigmoid().amax(0) if multi_label else logits.softmax(1).mean(0)

    monkeypatch.setattr("nlnet.inference.views.PIXELS_PER_PASS", 4 * 2 * 16 * 16)  # 4 views, then 2
    actual = score_views(model, Views(frames, torch.tensor([[0, 1], [1, 2]]), 3))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(("starts", "distinct"), [((0, 4, 8), 6), ((0, 0, 0), 2)])
@torch.no_grad()
def test_a_repeated_view_runs_once_and_counts_each_time(starts, distinct):
    torch.manual_seed(0)
    model, ran = build_model(depth=10, width=4, num_classes=3).eval(), []
    torch.nn.init.normal_(model.head.fc.weight, std=5)
    model.preprocessing = Preprocessing(
        frames=2, stride=1, fps=None, test_size=16, test_clips=3, test_crops=3
    )
    frames = torch.randint(256, (3, 16, 16 + starts[-1], 3), dtype=torch.uint8)
    clips = torch.tensor([[1, 2], [0, 1], [1, 2]])
    views = [frames[clip, :, x : x + 16] for clip in clips for x in starts]
    expected = model(model.preprocessing.normalise(torch.stack(views))).softmax(1).mean(0)

    model.register_forward_pre_hook(lambda _, inputs: ran.append(len(inputs[0])))
    torch.testing.assert_close(score_views(model, Views(frames, clips, 3)), expected)
    assert sum(ran) == distinct
