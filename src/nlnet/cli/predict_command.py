"""`nlnet predict`: classify videos, whole or along their length."""

import json
from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING, Any

from nlnet.cli import using
from nlnet.cli.arguments import importing
from nlnet.errors import InputError, VideoError
from nlnet.files import as_csv

if TYPE_CHECKING:
    from nlnet.cli.batch import VideoOutput
    from nlnet.models.base import VideoModel

TOP = 5
_EXAMPLES = """examples:
  nlnet predict runs/mine holiday.mp4
  nlnet predict runs/mine new_videos/ --top 1 --json > predictions.json
  nlnet predict runs/mine match.mp4 --every 2 --plot match.png --csv > match.csv

A JSON record has "video", "predicted" and "top", with the video's "seconds" and how many of them
its clips "covered". With --every it has the window's "start" and "end" instead. A video that
cannot be read has "error". The CSV has "video", "predicted", and "score_NAME" for each class."""


def main(arguments: list[str]) -> None:
    about = "Print each video's likeliest classes, with evaluation's scores."
    parser = using.parser_for("predict", about, _EXAMPLES)
    using.add_videos(parser)
    listed = f"the classes to list (default: {TOP}, or 1 in a window's line, and all over 50%%)"
    parser.add_argument("--top", type=using.count, metavar="N", help=listed)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print one JSON array")
    formats.add_argument("--csv", action="store_true", help="print a table, with every class")
    using.add_output(parser, "draw one video's scores over time (.png, .pdf, .svg)", "--plot")
    using.add_predictor_options(parser)
    given = using.parse(parser, arguments, [".png", ".pdf", ".svg"])
    if given.csv and given.top:
        raise InputError("--csv has a column for every class. Leave out --top.")

    with importing():
        from nlnet.cli.batch import Batch, find_videos

    predictor = using.load_predictor(given)
    videos = find_videos(given.videos, given.root, predictor.folder_fps)
    if given.out and not (given.every and len(videos) == 1):
        raise InputError("--plot draws scores over time. Give one video, and --every SECONDS.")
    batch = Batch(predictor, videos, given.every)
    model, results = batch.predictor.model, batch.results(batch.predictor.scores, "Predicting")
    if given.out:
        from nlnet.inference.timeline import ScoresOverTime

        plot = ScoresOverTime(model.class_names, model.spec.multi_label)

        def plotted(result: "VideoOutput") -> "VideoOutput":
            if not isinstance(result.values, VideoError):
                plot.add(result.times["start"], result.times["end"], result.values)
            return result

        results = map(plotted, results)

    if given.csv:
        _print_csv(results, model, ["start", "end"] if given.every else [])
    elif given.json:
        _print_json(_record(result, model, given.top, TOP) for result in results)
    else:
        _print_text(_record(r, model, given.top, 1 if given.every else TOP) for r in results)
    if given.out and plot.edges:
        plot.save(given.out, videos[0].id)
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
                cells = [f"  {_clock(record['start'])} - {_clock(record['end'])}{''.join(cells)}"]
            using.say("\n".join(cells))


def _clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def _print_json(records: Iterable[dict[str, Any]]) -> None:
    """A record a line. The array is closed even if the work is interrupted."""
    line = "["
    try:
        for record in records:
            previous, line = line, json.dumps(record)
            using.say(previous if previous == "[" else f"{previous},")
    finally:
        using.say(f"{line}\n]")


def _print_csv(results: "Iterable[VideoOutput]", model: "VideoModel", times: list[str]) -> None:
    def print_row(*cells: object) -> None:
        using.say(as_csv([cells]).removesuffix("\r\n"))

    print_row("video", *times, "predicted", *(f"score_{name}" for name in model.class_names))
    for result in results:
        if not isinstance(result.values, VideoError):
            predicted = _record(result, model, None, 1)["predicted"]
            predicted = ";".join(predicted) if model.spec.multi_label else predicted
            scores = [float(f"{score:.6g}") for score in result.values.tolist()]
            print_row(result.video, *(result.times[key] for key in times), predicted, *scores)
