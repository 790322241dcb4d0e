import re
import shlex
from pathlib import Path

import pytest

from nlnet.cli.config import compose_values
from nlnet.training.network import describe_model
from nlnet.training.options import Options, parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def options_of(command):
    return parse(Options, compose_values(shlex.split(command, comments=True)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_training_commands_are_valid(page):
    text = page.read_text("utf-8").replace("\\\n", " ")
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists()
    for command in re.findall(r"^    python train\.py (?!-m)(.*)", text, re.MULTILINE):
        assert options_of(command).data.name in command


def test_each_row_of_the_paper_builds():
    rows = re.findall(r"^\| 2[a-g].*`(.*)`", (ROOT / "docs/paper.md").read_text("utf-8"), re.M)
    specs = [describe_model(options_of(f"data=kinetics400 {row}"), None) for row in rows]
    assert {len(spec.places) for spec in specs} == {0, 1, 5, 10}
    assert {(spec.depth, spec.geometry) for spec in specs} == {(50, "paper"), (101, "paper")}


def test_the_python_examples_run():
    text = (ROOT / "docs/method.md").read_text("utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    assert (names["y"].shape, names["logits"].shape) == ((2, 100, 8), (1, 10))
