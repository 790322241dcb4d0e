"""`nlnet predict`: classify videos."""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from nlnet.cli import using
from nlnet.console import progress
from nlnet.errors import InputError, VideoError

if TYPE_CHECKING:
    from torch import Tensor

    from nlnet.models.base import VideoModel

TOP = 5
_EXAMPLES = """examples:
  nlnet predict runs/mine holiday.mp4
  nlnet predict runs/mine new_videos/ --top 1 --json > predictions.json"""

Record = dict[str, Any]


def main(arguments: list[str]) -> None:
    about = "Print each video's likeliest classes, with evaluation's scores."
    parser = using.parser_for("predict", about, _EXAMPLES)
    using.add_videos(parser)
    listed = f"the classes to list (default: {TOP}, and all that a multi-label model finds)"
    parser.add_argument("--top", type=using.count, metavar="N", help=listed)
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    using.add_predictor_options(parser)
    given = using.parse(parser, arguments)

    from nlnet.inference.batch import each_result, find_videos

    predictor = using.load_predictor(given)
    videos, failures = find_videos(given.videos), []
    results = each_result(videos, predictor.read, predictor.scores)
    if not sys.stdout.isatty():  # where the results themselves show how far it is
        results = progress(results, len(videos), "Predicting")

    def records() -> Iterator[Record]:
        for video, result in results:
            if isinstance(result, VideoError):
                failures.append(video)
                yield {"video": video, "error": result.reason}
            else:
                yield {"video": video, **_describe(predictor.model, result, given.top)}

    (_print_json if given.json else _print_text)(records())
    if failures:
        raise InputError(f"{len(failures)} of {len(videos)} videos could not be read.")


def _describe(model: "VideoModel", scores: "Tensor", top: int | None) -> Record:
    """`predicted` is that of predictions.csv: the best class, or all with a probability over ½."""
    names, probabilities = model.class_names, scores.tolist()
    order = sorted(range(len(names)), key=lambda number: -probabilities[number])
    found = [name for name, p in zip(names, probabilities, strict=True) if p > 0.5]
    listed = order[: top or max(TOP, len(found))]
    best = [{"class": names[number], "probability": probabilities[number]} for number in listed]
    return {"predicted": found if model.spec.multi_label else names[order[0]], "top": best}


def _print_text(records: Iterable[Record]) -> None:
    for record in records:
        if "error" not in record:
            rows = [f"  {entry['probability']:6.1%}  {entry['class']}" for entry in record["top"]]
            using.say("\n".join([record["video"], *rows]))


def _print_json(records: Iterable[Record]) -> None:
    """A record a line, as each comes. The array is closed even if the work is interrupted."""
    print("[", end="")
    try:
        for number, record in enumerate(records):
            print("," if number else "", json.dumps(record), sep="\n", end="", flush=True)
    finally:
        print("\n]", flush=True)
