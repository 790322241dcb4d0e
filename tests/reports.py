"""Runs with chosen scores on real video files, and reading their report."""

import base64
import io
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, SubElement

import av
import numpy as np

from nlnet.runs.scores import Scores
from results import result, write
from runs import nlnet


def write_run(folder, root, videos, names, probabilities, targets, groups=None, **changes):
    """A finished run that gave these probabilities [videos, classes]."""
    probabilities = np.array(probabilities, np.float32)
    scores = Scores(videos, names, probabilities, np.array(targets), groups or videos)
    metrics = scores.metrics()
    facts = dict.fromkeys(("videos_listed", "videos_expected", "videos_scored"), len(videos))
    facts |= {f"video_{name}": metrics.get(name) for name in ("top1", "top5", "map")}
    facts |= {"class_names": names, "groups": len(set(scores.groups))}
    facts |= {"options__data__name": "folder", "options__data__root": str(root)}
    scores.save(write(folder, result(**facts | changes)))
    return folder


class _Tree(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("page")]

    def handle_starttag(self, tag, attributes):
        element = SubElement(self.open[-1], tag, {key: value or "" for key, value in attributes})
        if tag not in ("meta", "link", "img"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        SubElement(self.open[-1], "text").text = data


def report(folder, *options):
    """Write the folder's report, and return its elements."""
    nlnet("report", folder, *options)
    tree = _Tree()
    tree.feed((folder / "report.html").read_text("utf-8"))
    (page,) = tree.open
    return page


def section(page, name):
    return page.find(f".//section[@id='{name}-1']")


def text(element):
    return " ".join("".join(element.itertext()).split())


def lines(element):
    """The cells of the first table within it, without the header."""
    table = element.find(".//table")
    return [[text(cell) for cell in line.iter("td")] for line in table.iter("tr")][1:]


def files(element):
    return [text(name) for name in element.findall(".//span[@class='file']")]


def frames_of(video):
    """uint8 RGB [H, W, 3] for each frame of a <video>."""
    mp4 = base64.b64decode(video.get("src").removeprefix("data:video/mp4;base64,"))
    with av.open(io.BytesIO(mp4)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
