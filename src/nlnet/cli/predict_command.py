"""`nlnet predict`: classify videos, whole or along their length."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

from nlnet.cli import using
from nlnet.cli.arguments import importing
from nlnet.console import clock
from nlnet.errors import InputError, VideoError
from nlnet.files import as_csv

if TYPE_CHECKING:
    from nlnet.cli.batch import Batch, VideoOutput
    from nlnet.models.base import VideoModel
    from nlnet.runs.events import Event

    VideoEvents = tuple[str, list[Event] | VideoError]

TOP = 5
_EXAMPLES = """examples:
  nlnet predict runs/mine holiday.mp4
  nlnet predict runs/mine new_videos/ --top 1 --json > predictions.json
  nlnet predict runs/mine match.mp4 --every 2 --plot match.png --csv > match.csv
  nlnet predict runs/mine monday.mp4 --events --csv > monday.csv

A JSON record has "video", "predicted" and "top", with the video's "seconds" and how many of them
its clips "covered". With --every it has the window's "start" and "end" instead. A video that
cannot be read has "error". The CSV has "video", "predicted", and "score_NAME" for each class.

With --events, the CSV has "video", "start", "end", "label" and "score". A JSON record has a
"video", its "events", and its "totals": the "seconds" and "count" of each label."""

_NO_BACKGROUND = (
    "Note: this network names some class at every moment, also where nothing happens. "
    "To teach it that, train with data.background: see docs/events.md."
)


def main(arguments: list[str]) -> None:
    about = "Print each video's likeliest classes, with evaluation's scores."
    parser = using.parser_for("predict", about, _EXAMPLES)
    using.add_videos(parser)
    listed = f"the classes to list (default: {TOP}, or 1 in a window's line, and all over 50%%)"
    parser.add_argument("--top", type=using.count, metavar="N", help=listed)
    joined = "say what happens when, and each label's total time"
    parser.add_argument("--events", action="store_true", help=joined)
    seen = "what --events shows the network at once (default: as in its training)"
    parser.add_argument("--window", type=using.positive, metavar="SECONDS", help=seen)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print one JSON array")
    formats.add_argument("--csv", action="store_true", help="print a table, with every class")
    using.add_output(parser, "draw one video's scores over time (.png, .pdf, .svg)", "--plot")
    using.add_predictor_options(parser)
    given = using.parse(parser, arguments, [".png", ".pdf", ".svg"])
    if given.events and (given.every or given.top):
        raise InputError("--events chooses its own steps and labels. Leave out --every and --top.")
    if given.window and not given.events:
        raise InputError("--window is for --events. For windows side by side, use --every.")
    if given.csv and given.top:
        raise InputError("--csv has a column for every class. Leave out --top.")

    with importing():
        from nlnet.cli.batch import Batch, find_videos, without_overlaps

    predictor = using.load_predictor(given)
    videos = find_videos(given.videos, given.root, predictor.folder_fps)
    if given.events:
        videos = without_overlaps(videos)
    if given.out and not ((given.every or given.events) and len(videos) == 1):
        raise InputError(
            "--plot draws scores over time. Give one video, and --every SECONDS or --events."
        )
    window = predictor.event_window(given.window) if given.events else None
    batch = Batch(predictor, videos, given.every, window)
    model, results = batch.predictor.model, batch.results(batch.predictor.scores, "Predicting")
    if given.out:
        from nlnet.inference.timeline import ScoresOverTime

        plot = ScoresOverTime(model.class_names, model.spec.multi_label)

        def plotted(result: "VideoOutput") -> "VideoOutput":
            if not isinstance(result.values, VideoError):
                plot.add(result.times["start"], result.times["end"], result.values)
            return result

        results = map(plotted, results)

    events = None
    if given.events:
        events = _print_events(_events_of(results, batch), as_json=given.json, as_table=given.csv)
        if not model.preprocessing.background and not model.spec.multi_label:
            using.say(_NO_BACKGROUND, sys.stderr)
    elif given.csv:
        _print_csv(results, model, ["start", "end"] if given.every else [])
    elif given.json:
        _print_json(_record(result, model, given.top, TOP) for result in results)
    else:
        _print_text(_record(r, model, given.top, 1 if given.every else TOP) for r in results)
    if given.out and plot.edges:
        plot.save(given.out, videos[0].id, events)
    batch.finish()


def _record(
    result: "VideoOutput", model: "VideoModel", top: int | None, least: int
) -> dict[str, Any]:
    """`predicted` is that of predictions.csv: the best class, or all with a probability over ½."""
    if isinstance(result.values, VideoError):
        return {"video": result.video, "error": result.values.reason}
    names, probabilities = model.class_names, result.values.tolist()
    order = sorted(range(len(names)), key=lambda number: -probabilities[number])
    found = [name for name, p in zip(names, probabilities, strict=True) if p > 0.5]
    listed = order[: top or max(least, len(found))]
    best = [{"class": names[number], "probability": probabilities[number]} for number in listed]
    predicted = found if model.spec.multi_label else names[order[0]]
    return {"video": result.video, **result.times, "predicted": predicted, "top": best}


def _print_text(records: Iterable[dict[str, Any]]) -> None:
    """Under each video's name, a line for each class or for each window."""
    for video, parts in groupby((r for r in records if "error" not in r), lambda r: r["video"]):
        using.say(video)
        for record in parts:
            cells = [f"  {entry['probability']:6.1%}  {entry['class']}" for entry in record["top"]]
            if "start" in record:
                cells = [f"  {clock(record['start'])} - {clock(record['end'])}{''.join(cells)}"]
            using.say("\n".join(cells))


def _events_of(results: "Iterable[VideoOutput]", batch: "Batch") -> "Iterator[VideoEvents]":
    """A video that fails part of the way gets no events, since its totals would be wrong."""

    def checked(steps: "Iterable[VideoOutput]") -> Iterator[tuple[float, float, Any]]:
        for step in steps:
            if isinstance(step.values, VideoError):
                raise step.values
            yield step.times["start"], step.times["end"], step.values

    file_of = {video.id: video.name for video in batch.videos}  # times count from a file's start
    for video, steps in groupby(results, lambda result: result.video):
        try:
            yield file_of[video], batch.predictor.join(checked(steps))
        except VideoError as error:
            yield file_of[video], error


def _print_events(videos: "Iterable[VideoEvents]", as_json: bool, as_table: bool) -> "list[Event]":
    """Returns those of all the videos. Only text has the totals on stdout."""
    every: list[Event] = []
    has_read_one = False

    def records() -> Iterator[dict[str, Any]]:
        nonlocal has_read_one
        for video, events in videos:
            if isinstance(events, VideoError):
                yield {"video": video, "error": events.reason}
                continue
            every.extend(events)
            has_read_one = True
            listed = [event._asdict() for event in events]
            yield {"video": video, "events": listed, "totals": _totals(events)}

    if as_json:
        _print_json(records())
    elif as_table:
        _print_row("video", "start", "end", "label", "score")
        for record in records():
            for event in record.get("events", []):
                _print_row(record["video"], *event.values())
    else:
        for record in (record for record in records() if "events" in record):
            using.say(record["video"])
            for start, end, label, score in map(dict.values, record["events"]):
                using.say(f"  {clock(start)} - {clock(end)}  {score:6.1%}  {label}")

    lines = ["Total time, and number of events:" if every else "No events were found."]
    for label, total in _totals(every).items():
        lines.append(f"  {clock(total['seconds'])}  {total['count']:5}  {label}")
    if has_read_one:
        using.say("\n".join(lines), sys.stderr if as_json or as_table else None)
    return every


def _totals(events: "list[Event]") -> dict[str, dict[str, Any]]:
    """By label, the longest first."""
    from nlnet.runs.events import total_seconds

    counts = Counter(event.label for event in events)
    totals = sorted(total_seconds(events).items(), key=lambda item: -item[1])
    return {label: {"seconds": round(s, 3), "count": counts[label]} for label, s in totals}


def _print_json(records: Iterable[dict[str, Any]]) -> None:
    """A record a line. The array is closed even if the work is interrupted."""
    line = "["
    try:
        for record in records:
            previous, line = line, json.dumps(record)
            using.say(previous if previous == "[" else f"{previous},")
    finally:
        using.say(f"{line}\n]")


def _print_row(*cells: object) -> None:
    using.say(as_csv([cells]).removesuffix("\r\n"))


def _print_csv(results: "Iterable[VideoOutput]", model: "VideoModel", times: list[str]) -> None:
    _print_row("video", *times, "predicted", *(f"score_{name}" for name in model.class_names))
    for result in results:
        if not isinstance(result.values, VideoError):
            predicted = _record(result, model, None, 1)["predicted"]
            predicted = ";".join(predicted) if model.spec.multi_label else predicted
            scores = [float(f"{score:.6g}") for score in result.values.tolist()]
            _print_row(result.video, *(result.times[key] for key in times), predicted, *scores)
