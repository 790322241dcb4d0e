"""`nlnet attention`: draw what a non-local block attends to."""

import os
from typing import TYPE_CHECKING

from nlnet.cli import using
from nlnet.cli.arguments import importing
from nlnet.errors import InputError

if TYPE_CHECKING:
    from nlnet.inference.attention.query import Attention

_ABOUT = """Draw arrows to one query position from those that it weights most, and heat maps.
Without --frame and --point, the query is put on what moves most."""
_EXAMPLES = """examples:
  nlnet attention runs/mine kick.mp4 --out kick.png
  nlnet attention runs/mine kick.mp4 --out kick.gif --block res3.1 --frame 40 --point 210 155

The network sees one test view, and whatever lies outside its crop is faded. If the weights are
nearly uniform, the block merely averages for this query. Negative weights are blue. A position is
drawn at the centre of its much wider receptive field, so it can respond to something beside it.
The heat map is coarser than the query's grid, unless model.nl_subsample is none."""


def main(arguments: list[str]) -> None:
    parser = using.parser_for("attention", _ABOUT, _EXAMPLES)
    add = parser.add_argument
    add("videos", nargs=1, type=os.path.expanduser, metavar="VIDEO", help="a file or frame folder")
    using.add_output(parser, "a picture (.png, .pdf) or an animation (.gif, .mp4)")
    place = "the layer that it follows, such as res4.1 (default: the last in the earliest stage)"
    add("--block", metavar="PLACE", help=place)
    part = "show the network only these seconds, as a list's start and end do"
    add("--segment", type=float, nargs=2, metavar=("START", "END"), help=part)
    add("--frame", type=int, metavar="N", help="the query's frame, from 0")
    add("--point", type=float, nargs=2, metavar=("X", "Y"), help="its pixel, from the top left")
    add("--arrows", type=using.count, default=20, metavar="N", help="(default: %(default)s)")
    using.add_predictor_options(parser)
    given = using.parse(parser, arguments, [".png", ".pdf", ".gif", ".mp4"])
    (video,) = given.videos
    if os.path.realpath(given.out.parent) == os.path.realpath(video):
        raise InputError(f"--out {given.out} lies among the video's frames. Choose another folder.")

    with importing():
        from nlnet.inference.attention.picture import save_picture

    predictor = using.load_predictor(given)
    attention = predictor.attention(
        video, block=given.block, frame=given.frame, point=given.point, segment=given.segment
    )
    save_picture(attention, video, given.out, given.arrows)
    using.say(_summary(attention, predictor.model.spec.places, given.arrows))
    using.say(f"Wrote {given.out}.")


def _summary(attention: "Attention", places: list[str], arrows: int) -> str:
    others = ", ".join(place for place in places if place != attention.block)
    query, weights = attention.query, attention.weights
    drawn = [abs(weight) for _, weight in attention.strongest(arrows)]
    rows = {
        "block": f"{attention.block}, {attention.kind}" + (others and f" (others: {others})"),
        "clip": f"frames {attention.clip[0]} to {attention.clip[-1]}",
        "class": "{1} ({2:.1%}), from this view alone".format(*attention.predicted),
        "query": f"--frame {query.frame} --point {round(query.x, 1):g} {round(query.y, 1):g}",
        "weights": attention.describe_weights(),
        "arrows": f"{len(drawn)} of {attention.reach} positions, "
        f"with {sum(drawn) / abs(weights).sum():.0%} of the weight"
        if drawn
        else "none",
    }
    return "\n".join(f"{label:<7} {text}" for label, text in rows.items())
