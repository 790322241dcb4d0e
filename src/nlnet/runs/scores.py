"""Every class's score for every video of a split, the figures that follow, and their files."""

import csv
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from nlnet.files import as_csv, unguarded, write_whole
from nlnet.runs.confusion import count_confusions, save_confusion
from nlnet.runs.records import Result, damaged, read_text

UNEVEN = 1.5  # times as many videos in the commonest class as in the rarest


@dataclass
class Scores:
    videos: list[str]
    class_names: list[str]
    probabilities: np.ndarray  # [videos, classes]
    targets: np.ndarray  # class numbers [videos], or 0 and 1 [videos, classes]
    groups: Sequence[str | None] | None = None  # None if the run stored none, as 0.2.0 did
    best_only: bool = False  # of each video's scores, only the best is known

    def __post_init__(self) -> None:
        if self.groups is not None:  # a file without a group is its own, with all its segments
            self.groups = [
                video.rsplit("#t=", 1)[0] if group is None else group
                for video, group in zip(self.videos, self.groups, strict=True)
            ]

    @property
    def multi_label(self) -> bool:
        return self.targets.ndim == 2

    def of_groups(self, groups: Collection[str]) -> "Scores":
        """Only the videos of these groups."""
        every = self.groups or ()
        kept = [number for number, group in enumerate(every) if group in groups]
        return replace(
            self,
            videos=[self.videos[number] for number in kept],
            probabilities=self.probabilities[kept],
            targets=self.targets[kept],
            groups=[every[number] for number in kept],
        )

    def metrics(self) -> dict[str, float]:
        """In percent: mAP for several labels a video, and otherwise top-1, top-5 and mean-class."""
        if not self.videos:
            return {}
        if self.multi_label:
            return {"map": mean_average_precision(self.probabilities, self.targets)}
        hits = self.hits(1)
        recalls = [hits[self.targets == number].mean() for number in np.unique(self.targets)]
        top5 = {} if self.best_only else {"top5": self.hits(5).mean()}
        shares = {"top1": hits.mean(), **top5, "mean_class": np.mean(recalls)}
        return {name: 100 * float(share) for name, share in shares.items()}

    def hits(self, k: int) -> np.ndarray:
        """Whether each video's class is among its k best. As in argmax, a tie goes to the first."""
        p, targets = self.probabilities, self.targets[:, None]
        own = np.take_along_axis(p, targets, 1)
        ahead = (p > own) | ((p == own) & (np.arange(p.shape[1]) < targets))
        return ahead.sum(1) < k

    def loss(self) -> float:
        """The cross-entropy, which is binary for several labels a video."""
        p, targets = self.probabilities.astype(float), self.targets
        right = np.where(targets, p, 1 - p) if self.multi_label else p[range(len(p)), targets]
        return float(-np.log(right.clip(1e-12)).mean())

    def chance(self) -> float | None:
        """The top-1 of always guessing the class that is commonest among these videos."""
        if self.multi_label or not self.videos:
            return None
        return 100 * float(np.bincount(self.targets).max() / len(self.videos))

    def uneven(self) -> bool:
        if self.multi_label or not self.videos:
            return False
        counts = np.bincount(self.targets, minlength=len(self.class_names))
        return bool(counts.max() >= UNEVEN * counts.min())

    def marks(self) -> tuple[np.ndarray, np.ndarray]:
        """The true classes and the predicted ones, each as bool [videos, classes]."""
        if self.multi_label:
            return self.targets > 0, self.probabilities > 0.5
        one_hot = np.eye(len(self.class_names), dtype=bool)
        return one_hot[self.targets], one_hot[self.probabilities.argmax(1)]

    def save(self, folder: Path) -> None:
        names, groups = np.array(self.class_names, dtype=object), self.groups or self.videos
        true, chosen = self.marks()

        rows: list[list[object]] = [["video", "label", "predicted", "probability", "group"]]
        for i, best in enumerate(self.probabilities.max(1).tolist()):
            label, predicted = ";".join(sorted(names[true[i]])), ";".join(names[chosen[i]])
            rows.append([self.videos[i], label, predicted, round(best, 6), groups[i]])
        write_whole(folder / "predictions.csv", as_csv(rows))

        np.savez(
            arrays := io.BytesIO(),
            videos=np.array(self.videos, dtype=str),
            class_names=np.array(self.class_names, dtype=str),
            probabilities=self.probabilities,
            targets=true if self.multi_label else self.targets,
            groups=np.array(groups, dtype=str),
        )
        write_whole(folder / "scores.npz", arrays.getbuffer())

        counts = count_confusions(true, chosen)
        write_whole(folder / "classes.csv", as_csv(self.by_class(true, chosen, counts)))
        if self.videos:
            save_confusion(folder / "confusion.png", counts, true.sum(0), self.class_names)

    def by_class(self, true: np.ndarray, chosen: np.ndarray, counts: np.ndarray) -> list[list]:
        """The lines of classes.csv, from the `marks` and their `count_confusions`."""
        header = ["number", "class", "videos", "predicted", "recall", "precision"]
        header += ["mistaken_for", "times"] + ["average_precision"] * self.multi_label
        rows: list[list] = [header]
        for n, name in enumerate(self.class_names):
            totals = int(true[:, n].sum()), int(chosen[:, n].sum())
            row = [n, name, *totals]
            row += [round(100 * counts[n, n] / total, 2) if total else None for total in totals]
            wrong = np.where(np.arange(len(counts)) == n, 0, counts[n])
            row += [self.class_names[wrong.argmax()], wrong.max()] if wrong.any() else [None, None]
            if self.multi_label:
                at_positives, _ = precisions(self.probabilities[:, n], true[:, n])
                row.append(round(100 * at_positives.mean(), 2) if totals[0] else None)
            rows.append(row)
        return rows

    @classmethod
    def read(cls, folder: Path) -> "Scores | None":
        """None if the folder holds no scores. predictions.csv alone gives each best class."""
        path = folder / "scores.npz"
        if not path.exists():
            return cls._read_predictions(folder)
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                videos, names, groups = (
                    arrays[key].tolist() for key in ("videos", "class_names", "groups")
                )
                return cls(videos, names, arrays["probabilities"], arrays["targets"], groups)
        except (OSError, EOFError, KeyError, TypeError, ValueError, BadZipFile):
            raise damaged(path, "its arrays cannot be read") from None

    @classmethod
    def _read_predictions(cls, folder: Path) -> "Scores | None":
        path, result = folder / "predictions.csv", Result.read(folder)
        if not path.exists() or result is None or result.video_top1 is None:
            return None  # the best score alone gives no mAP
        numbers = {unguarded(name): number for number, name in enumerate(result.class_names)}
        try:
            lines = csv.reader(io.StringIO(read_text(path).removeprefix("\ufeff")))
            table = ([unguarded(cell) for cell in line] for line in lines if line)
            columns = {name: cells for name, *cells in zip(*table, strict=True)}
            videos = columns["video"]
            targets, best = ([numbers[name] for name in columns[k]] for k in ("label", "predicted"))
            confidence = np.array(columns.get("probability", [1]), np.float32)
        except (csv.Error, KeyError, ValueError):
            raise damaged(path, "it is not a table of videos and the run's classes") from None
        if len(videos) != result.videos_scored:
            raise damaged(path, f"it has {len(videos)} of the {result.videos_scored} scored videos")
        known = np.eye(len(result.class_names), dtype=bool)[best] * confidence[:, None]
        groups = columns.get("group")
        return cls(videos, result.class_names, known, np.array(targets), groups, best_only=True)

    @classmethod
    def pooled(cls, parts: Sequence["Scores"]) -> "Scores":
        """The folds of a cross-validation as one. A class that a fold lacks scores 0 there."""
        names = list(dict.fromkeys(name for part in parts for name in part.class_names))
        probabilities, targets = [], []
        for part in parts:
            numbers = np.array([names.index(name) for name in part.class_names])
            table = np.zeros((2, len(part.videos), len(names)), np.float32)
            table[0][:, numbers] = part.probabilities
            if part.multi_label:
                table[1][:, numbers] = part.targets
            probabilities.append(table[0])
            targets.append(table[1] > 0 if part.multi_label else numbers[part.targets])
        videos = [video for part in parts for video in part.videos]
        groups = [group for part in parts for group in part.groups or ()]
        return cls(
            *(videos, names, np.concatenate(probabilities), np.concatenate(targets)),
            groups=groups if len(groups) == len(videos) else None,
            best_only=any(part.best_only for part in parts),
        )


def precisions(score: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each positive of a class: the precision, and how many videos score at least as high."""
    positives = score[is_positive]
    hits = len(positives) - np.searchsorted(np.sort(positives), positives)
    retrieved = len(score) - np.searchsorted(np.sort(score), positives)
    return hits / retrieved, retrieved


def mean_average_precision(scores: np.ndarray, targets: np.ndarray) -> float:
    """Average precision, averaged over the classes that occur. Both are [videos, classes]."""
    classes = zip(scores.T, targets.T > 0, strict=True)
    means = [precisions(score, positive)[0].mean() for score, positive in classes if positive.any()]
    return 100 * float(sum(means)) / max(len(means), 1)
