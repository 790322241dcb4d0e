"""Accuracy and mean average precision, in percent."""

import torch
from torch import Tensor


def top_k(scores: Tensor, targets: Tensor, k: int) -> float:
    """The share of all videos whose class is among the k best: [videos, classes], [videos]."""
    # A stable sort breaks ties by class number, as argmax does for the predictions file.
    best = scores.argsort(dim=1, descending=True, stable=True)[:, :k]
    return 100 * (best == targets[:, None]).any(1).double().mean().item()


def mean_average_precision(scores: Tensor, targets: Tensor) -> float:
    """Average precision, averaged over the classes that occur. Both are [videos, classes]."""
    precisions = []
    for score, is_positive in zip(scores.T, targets.T.bool(), strict=True):
        if is_positive.any():
            # At each positive's score: the positives that score as high, over all that do.
            positives = score[is_positive].sort().values
            hits = len(positives) - torch.searchsorted(positives, positives)
            retrieved = len(score) - torch.searchsorted(score.sort().values, positives)
            precisions.append((hits.double() / retrieved).mean().item())
    return 100 * sum(precisions) / max(len(precisions), 1)


def accuracy(scores: Tensor, targets: Tensor) -> dict[str, float]:
    """mAP for multi-label targets [videos, classes]; else top-1 and top-5."""
    if targets.dim() == 2:
        return {"map": mean_average_precision(scores, targets)}
    return {"top1": top_k(scores, targets, 1), "top5": top_k(scores, targets, 5)}
