"""What a page shows of one table: all its rows' scores, and its best row in detail."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nlnet.console import progress
from nlnet.data.sampling import Segment
from nlnet.report.answers import Answer, Answers
from nlnet.report.clips import Clips, Preview, file_and_segment
from nlnet.report.private import without_folders
from nlnet.report.recordings import worst_recordings
from nlnet.runs.confusion import commonest_mistakes, draw_confusion
from nlnet.runs.events import Recording
from nlnet.runs.metrics import draw_curves
from nlnet.runs.records import Result
from nlnet.tables.captions import caption, heading, interval_scope
from nlnet.tables.cells import columns
from nlnet.tables.grouping import ResultTable
from nlnet.tables.notes import notes
from nlnet.tables.plots import figures
from nlnet.tables.rows import METRICS, ResultRow

# These keep the page small at any size of data.
PLAYED, LISTED = 48, 200  # mistakes with a clip, and in all
CHANGES = 8  # fixed videos of a row, and as many broken ones


class VideoCard(NamedTuple):
    """A video on the page."""

    file: str
    segment: Segment | None
    clip: Preview | str | None  # or why there is none; None if none was wanted
    answer: Answer
    before: Answer | None = None  # the baseline's


class FixedAndBroken(NamedTuple):
    """A row against its baseline. The cards are of the clearest few."""

    row: ResultRow
    fixed: int
    broken: int
    fixed_cards: list[VideoCard]
    broken_cards: list[VideoCard]


class Chapter:
    def __init__(
        self, table: ResultTable, tables: Sequence[ResultTable], videos: Path | None, budget: int
    ) -> None:
        """`budget` is in bytes for its clips, and `videos` a new place of data.root."""
        self.table, self.metric = table, METRICS[table.metric]
        self.heading, self.caption = without_folders([heading(table), caption(table)])
        self.columns = [replace(each, cells=without_folders(each.cells)) for each in columns(table)]
        self.notes = [without_folders([note])[0] for note in notes(table, tables)]
        self.figures = _figures(table)

        means = {row: each.mean for row in table.rows if (each := row.summary(table.metric))}
        scored = sorted(means, key=lambda row: -means[row])
        self.row = scored[0] if scored else table.rows[0]
        self.score, self.interval = self.row.summary(table.metric), self.row.interval(table.metric)
        self.scope = interval_scope(table, [self.score.seeds]) if self.score else None
        self.facts = _facts(self.row.results[0]) if self.row.results else {}

        record = self.row.results[-1] if self.row.results else self.row.runs[-1].record
        self.clips, self._with_clips = Clips(record, videos, budget), budget > 0
        self._names: dict[str, str] = {}  # of the videos, as they are shown
        self.answers = _answers(self.row) if scored else None
        if self.answers:
            self._add_details(self.answers)
        self.recordings = _recordings(self.row)
        self.timelines = worst_recordings(self.recordings)
        compared = (self._changes(row) for row in scored if row.baseline)
        self.changes = [changes for changes in compared if changes]

    def _add_details(self, answers: Answers) -> None:
        names, counts, videos = answers.all.class_names, answers.confusions, answers.true.sum(0)
        self.confusion = draw_confusion(counts, videos, names, in_report=True)
        self.confusions = [
            (names[a], names[b], counts[a, b], videos[a]) for a, b in commonest_mistakes(counts)
        ]
        self.classes, self.groups = answers.by_class(), answers.by_group()
        shown = without_folders([group["group"] for group in self.groups])
        for group, name in zip(self.groups, shown, strict=True):
            group["group"] = name

        videos = answers.videos.tolist()
        self._names = dict(zip(videos, without_folders(videos), strict=True))
        mistakes = answers.mistakes()
        self.wrong_videos, played = len(mistakes), mistakes[:PLAYED]
        self.played = [self._card(answers[n]) for n in progress(played, len(played), "Clips")]
        self.listed = [self._card(answers[n], plays=False) for n in mistakes[PLAYED:LISTED]]

    def _changes(self, row: ResultRow) -> FixedAndBroken | None:
        seeds = list(row.differences(self.table.metric))  # those that both rows have
        assert row.baseline
        ours, theirs = _answers(row, seeds), _answers(row.baseline, seeds)
        if not (ours and theirs):
            return None
        fixed, broken = ours.better_than(theirs), theirs.better_than(ours)
        fixed_cards = [self._card(ours[a], theirs[b]) for a, b in fixed[:CHANGES]]
        broken_cards = [self._card(ours[a], theirs[b]) for b, a in broken[:CHANGES]]
        return FixedAndBroken(row, len(fixed), len(broken), fixed_cards, broken_cards)

    def _card(
        self, answer: Answer, before: Answer | None = None, *, plays: bool = True
    ) -> VideoCard:
        clip = self.clips.of(answer.video) if plays and self._with_clips else None
        name = self._names.get(answer.video) or without_folders([answer.video])[0]
        return VideoCard(*file_and_segment(name), clip, answer, before)


def _answers(row: ResultRow, seeds: Sequence[int | None] | None = None) -> Answers | None:
    """None if a run has not stored each video's prediction."""
    by_seed = [row.seeds[seed].scores() for seed in (row.finished if seeds is None else seeds)]
    if not by_seed or not all(by_seed):
        return None
    return Answers([part for parts in by_seed for part in parts])


def _recordings(row: ResultRow) -> list[Recording]:
    """As the row's first seed scored them, in all its folds."""
    seeds = list(row.finished.values())
    runs = [repeats[0] for repeats in seeds[0].by_part.values()] if seeds else []
    by_video = {each.video: each for run in reversed(runs) for each in run.recordings()}
    return list(by_video.values())


def _figures(table: ResultTable) -> dict[str, bytes]:
    """PNGs, by what they show."""
    if len(table.runs) == 1:
        folder = table.runs[0].folder
        return {"curves": draw_curves(folder)} if (folder / "metrics.csv").exists() else {}
    pictures = figures([table], title=False)
    if not any((run.folder / "metrics.csv").exists() for run in table.runs):
        del pictures["curves"]
    return pictures


def _facts(result: Result) -> dict[str, str]:
    """How one of a row's runs was made and scored."""
    made = result.trained or result
    facts = {"Network": str(result.model)}
    if weights := made.options.get("model", {}).get("pretrained"):
        facts["Started from"] = without_folders([weights])[0]
    if made.training and made.training.steps and made.training.videos:
        facts["Training"] = (
            f"{made.training.steps:,} steps on {made.training.videos:,} videos, "
            f"with recipe={made.options['recipe']['name']}"
        )
    if result.videos_scored:
        facts["Each video is scored from"] = (
            f"{result.views()}, at {result.protocol['test_size']} pixels"
        )
    versions = result.versions
    facts["Software"] = ", ".join(f"{n} {versions[n]}" for n in ("nlnet", "torch") if n in versions)
    return facts
