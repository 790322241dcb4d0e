"""What a row's networks answered for each video, over all its seeds and folds."""

from typing import NamedTuple

import numpy as np

from nlnet.runs.confusion import count_confusions
from nlnet.runs.scores import Scores, precisions


class Answer(NamedTuple):
    """One video, and the class about which the networks are most wrong there."""

    video: str
    labels: list[str]
    scored: int  # times: once for each seed, unless official splits share the video
    wrong: int  # so many of those times
    about: str  # the class that was predicted wrongly, or with several labels one that was missed
    probability: float | None  # of that class, as the mean of those times
    label_probability: float | None  # None with several labels
    errors: list[tuple[str, int]]  # each class that was wrong, and how often, the commonest first


class Answers:
    """`parts` each give one score: a seed's pooled folds, or one of its official splits."""

    def __init__(self, parts: list[Scores]) -> None:
        self.parts = parts
        self.all = Scores.pooled(parts)  # with a video once for each time that it was scored
        self.true, self.chosen = self.all.marks()
        self.confusions = count_confusions(self.true, self.chosen)
        self.videos, self._first, self._video_of, self._scored = np.unique(
            self.all.videos, return_index=True, return_inverse=True, return_counts=True
        )
        self._labels = self.true[self._first]  # [videos, classes], as are the next three
        self._mean = self._sum(self.all.probabilities) / self._scored[:, None].astype(np.float32)
        if self.all.multi_label:
            errors = self._sum(self.chosen != self.true)
            on_true_side = np.where(self._labels, self._mean, 1 - self._mean)
            odds = (1 - on_true_side) / on_true_side.clip(1e-12)
        else:
            errors = self._sum(self.chosen & ~self.true)
            odds = self._mean / self._mean[self._labels][:, None].clip(1e-12)
            odds[self._labels] = -1

        # The class that is wrong most often, and of several such the one with the highest odds.
        self._about = np.where(errors == errors.max(1, keepdims=True), odds, -1).argmax(1)
        each = np.arange(len(self.videos)), self._about
        self._odds = odds[each]
        self._wrong = errors[each] if self.all.multi_label else errors.sum(1)
        self._errors_by_class = errors
        self._errors = errors.sum(1) / self._scored  # wrong classes, in a mean scoring

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """From [scorings, classes] to [videos, classes]."""
        order, starts = np.argsort(self._video_of), self._scored.cumsum() - self._scored
        return np.add.reduceat(values[order], starts, dtype=np.float32)

    def __getitem__(self, number: int) -> Answer:
        names, mean, about = self.all.class_names, self._mean[number], self._about[number]
        labels = np.flatnonzero(self._labels[number])
        errors = self._errors_by_class[number]
        wrong_classes = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]
        is_known = not self.all.best_only
        has_one_label = is_known and not self.all.multi_label
        return Answer(
            video=str(self.videos[number]),
            labels=[names[label] for label in labels],
            scored=int(self._scored[number]),
            wrong=int(self._wrong[number]),
            about=names[about],
            probability=float(mean[about]) if is_known else None,
            label_probability=float(mean[labels[0]]) if has_one_label else None,
            errors=[(names[n], int(errors[n])) for n in wrong_classes],
        )

    def mistakes(self) -> np.ndarray:
        """Videos' numbers: first those that most seeds get wrong, then by the odds on the mistake.

        A network that confuses two classes still gives the label some weight, and under a wrong
        label it gives almost none. The odds tell those apart, and a probability does not.
        """
        order = np.lexsort((-self._odds, -self._wrong / self._scored))
        return order[self._wrong[order] > 0]

    def unanimous(self) -> int:
        """How many videos are wrong every time."""
        return int((self._wrong == self._scored).sum())

    def better_than(self, other: "Answers") -> list[tuple[int, int]]:
        """The videos on which most seeds make a mistake less, with the clearest first.

        Each is given by its number here and in `other`.
        """
        _, ours, theirs = np.intersect1d(self.videos, other.videos, return_indices=True)
        gain = other._errors[theirs] - self._errors[ours]
        order = np.lexsort((-other._odds[theirs], -gain))
        return [(ours[n], theirs[n]) for n in order if gain[n] > 0.5 + 1e-6]

    def by_class(self) -> list[dict]:
        """The lines of classes.csv for the classes that occur, with the worst first."""
        header, *lines = self.all.by_class(self.true, self.chosen, self.confusions)
        classes = [dict(zip(header, line, strict=True)) for line in lines]
        for each, videos in zip(classes, self._labels.sum(0), strict=True):
            each["videos"] = int(videos)
            each["score"] = each["recall"]
            if self.all.multi_label and videos:
                each["score"] = self._average_precision(each["class"])
        return sorted((each for each in classes if each["videos"]), key=lambda each: each["score"])

    def _average_precision(self, name: str) -> float:
        """The mean over seeds, since one ranking of all their scores would not be mAP's."""
        figures = []
        for part in self.parts:
            number = part.class_names.index(name) if name in part.class_names else None
            if number is not None and part.targets[:, number].any():
                is_positive = part.targets[:, number] > 0
                figures.append(precisions(part.probabilities[:, number], is_positive)[0].mean())
        return 100 * float(np.mean(figures))

    def by_group(self) -> list[dict]:
        """With the worst first, and none if each video is its own.

        The score is F1 over all labels, which with one label a video is top-1.
        """
        names, group_of = np.unique(np.array(self.all.groups or [], str), return_inverse=True)
        if len(names) in (0, len(self.videos)):
            return []
        hits = np.bincount(group_of, (self.true & self.chosen).sum(1))
        marks = np.bincount(group_of, self.true.sum(1) + self.chosen.sum(1))
        scores = 100 * np.divide(2 * hits, marks, np.ones(len(names)), where=marks > 0)
        videos = np.bincount(group_of[self._first], minlength=len(names))
        return [
            {"group": str(names[n]), "videos": int(videos[n]), "score": float(scores[n])}
            for n in np.lexsort((-videos, scores))
        ]
