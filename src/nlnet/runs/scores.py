"""Every class's score for every video of a split, and the figures that follow from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nlnet.files import as_csv, write_whole


@dataclass
class Scores:
    videos: list[str]
    class_names: list[str]
    probabilities: np.ndarray  # [videos, classes]
    targets: np.ndarray  # class numbers [videos], or 0 and 1 [videos, classes]

    def metrics(self) -> dict[str, float]:
        """In percent: mAP for several labels a video, and otherwise top-1 and top-5."""
        if not self.videos:
            return {}
        if self.targets.ndim == 2:
            return {"map": mean_average_precision(self.probabilities, self.targets)}
        return {f"top{k}": top_k(self.probabilities, self.targets, k) for k in (1, 5)}

    def loss(self) -> float:
        """The cross-entropy, which is binary for several labels a video."""
        p, targets = self.probabilities.astype(float), self.targets
        right = np.where(targets, p, 1 - p) if targets.ndim == 2 else p[range(len(p)), targets]
        return float(-np.log(right.clip(1e-12)).mean())

    def save(self, folder: Path) -> None:
        names = np.array(self.class_names, dtype=object)
        rows: list[list[object]] = [["video", "label", "predicted", "probability"]]
        for video, p, target in zip(self.videos, self.probabilities, self.targets, strict=True):
            true, chosen = (target > 0, p > 0.5) if target.ndim else ([target], [p.argmax()])
            label, predicted = ";".join(sorted(names[true])), ";".join(names[chosen])
            rows.append([video, label, predicted, round(float(p.max()), 6)])
        write_whole(folder / "predictions.csv", as_csv(rows))


def top_k(scores: np.ndarray, targets: np.ndarray, k: int) -> float:
    """The share of all videos whose class is among the k best: [videos, classes], [videos]."""
    # A stable sort breaks ties by class number, as argmax does for the predictions file.
    best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return 100 * float((best == targets[:, None]).any(1).mean())


def mean_average_precision(scores: np.ndarray, targets: np.ndarray) -> float:
    """Average precision, averaged over the classes that occur. Both are [videos, classes]."""
    precisions = []
    for score, is_positive in zip(scores.T, targets.T > 0, strict=True):
        if is_positive.any():
            # At each positive's score: the positives that score as high, over all that do.
            positives = np.sort(score[is_positive])
            hits = len(positives) - np.searchsorted(positives, positives)
            retrieved = len(score) - np.searchsorted(np.sort(score), positives)
            precisions.append(float((hits / retrieved).mean()))
    return 100 * sum(precisions) / max(len(precisions), 1)
