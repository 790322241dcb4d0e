"""`nlnet attention`: draw what a non-local block attends to."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from nlnet.cli import using
from nlnet.errors import InputError
from nlnet.files import check_output

if TYPE_CHECKING:
    from nlnet.inference.attention.weights import Attention

_SUFFIXES = (".png", ".pdf", ".gif", ".mp4")
_EXAMPLES = """examples:
  nlnet attention runs/mine kick.mp4 --out kick.png
  nlnet attention runs/mine kick.mp4 --out kick.gif --block res3.1 --frame 40 --point 210 155"""


def main(arguments: list[str]) -> None:
    parser = using.parser_for(
        "attention",
        "Draw arrows to one query position from those that it weights most, and heat maps.\n"
        "Without --frame and --point, the query is put on what moves most.",
        _EXAMPLES,
    )
    parser.add_argument(
        "video", type=os.path.expanduser, metavar="VIDEO", help="a video file or a folder of frames"
    )
    using.add_output(parser, "a picture (.png, .pdf) or an animation (.gif, .mp4)")
    parser.add_argument(
        "--block",
        metavar="PLACE",
        help="the residual block that it follows, such as res4.1 (default: the last block of the "
        "earliest stage that has one)",
    )
    parser.add_argument("--frame", type=int, metavar="N", help="the query's frame, from 0")
    parser.add_argument(
        "--point",
        type=float,
        nargs=2,
        metavar=("X", "Y"),
        help="the query's pixel in the video, from the top left",
    )
    parser.add_argument(
        "--arrows", type=using.count, default=20, metavar="N", help="(default: %(default)s)"
    )
    using.add_predictor_options(parser)
    given = parser.parse_args(arguments)

    if Path(os.path.realpath(given.out.parent)) == Path(os.path.realpath(given.video)):
        raise InputError(f"--out {given.out} lies among the video's frames. Choose another folder.")
    inputs = [given.checkpoint, given.video]
    check_output(given.out, "--out", _SUFFIXES, inputs=inputs, overwrite=given.overwrite)

    from nlnet.inference.attention.drawing import save_picture

    predictor = using.load_predictor(given)
    point = tuple(given.point) if given.point else None
    attention = predictor.attention(given.video, block=given.block, frame=given.frame, point=point)
    save_picture(attention, given.video, given.out, given.arrows)
    print(_summary(attention, predictor.model.spec.places, given.arrows))
    print(using.printable(f"Wrote {given.out}."))


def _summary(attention: "Attention", places: list[str], arrows: int) -> str:
    others = ", ".join(place for place in places if place != attention.block)
    query, weights = attention.query, attention.weights
    drawn = [abs(weight) for _, weight in attention.strongest(arrows)]
    rows = {
        "block": f"{attention.block}, {attention.kind}" + (others and f" (others: {others})"),
        "clip": f"frames {attention.clip[0]} to {attention.clip[-1]}",
        "query": f"--frame {query.frame} --point {round(query.x, 1):g} {round(query.y, 1):g}",
        "arrows": f"{len(drawn)} of {weights.size} positions, "
        f"with {sum(drawn) / abs(weights).sum():.0%} of the weight"
        if drawn
        else "none, since all of this query's weights are 0",
    }
    return "\n".join(f"{label:<7} {text}" for label, text in rows.items())
