"""The docs name only files, configs, options and commands that exist."""

import re
import shlex
from functools import cache
from inspect import signature
from pathlib import Path
from unittest.mock import patch

import pytest
from pytorch_lightning import Trainer

from nlnet.cli.main import COMMANDS
from nlnet.options.compose import GROUPS, combinations, compose_options, settle_auto
from nlnet.options.resolve import resolve
from nlnet.options.schema import LoggerOptions, Options, parse
from nlnet.sweep.plan import plan_sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = sorted(ROOT.glob("scripts/*"))
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text("utf-8").replace("\\\n", " ")


def options_of(overrides):
    with patch("nlnet.options.auto._stored_arch", return_value=None):  # examples name no real run
        return parse(Options, settle_auto(overrides, None)[1])


def configs_in(group):
    return {path.stem for path in (ROOT / "configs" / group).glob("*.yaml")}


@cache
def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in anchors_of(path)


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/(\w+\.md)\)", text_of(ROOT / "README.md")))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize("page", PAGES + SCRIPTS, ids=lambda page: page.name)
def test_named_options_configs_and_commands_exist(page):
    text = text_of(page)
    own = set(re.findall(r"my_configs/(\w+)/(\w+)\.yaml", text))  # those that the page writes
    for group, key in re.findall(rf"(?:^|[\s`\[])({'|'.join(GROUPS)})\.(\w+)[=`]", text):
        section = Options.model_fields[group].annotation
        section = LoggerOptions if group == "logger" else section
        keys = signature(Trainer).parameters if group == "trainer" else section.model_fields
        assert key in keys or key in ("onnx", "safetensors", "md", "py"), f"{group}.{key}"
    for group, names in re.findall(rf"(?:^|[\s`])({'|'.join(GROUPS)})=([\w,]+)", text):
        for name in names.rstrip(",").split(","):
            assert name in configs_in(group) or (group, name) in own
    for name in re.findall(r"nlnet sweep (\w+)", text):
        assert name in configs_in("sweep") or f"sweep/{name}.yaml" in text
    assert set(re.findall(r"(?:^ {4}|`)nlnet ([a-z][\w-]+)", text, re.MULTILINE)) <= set(COMMANDS)
    targets = re.findall(r"^([\w-]+):", text_of(ROOT / "Makefile"), re.MULTILINE)
    assert set(re.findall(r"(?:^ {4}|`)make ([\w-]+)", text, re.MULTILINE)) <= set(targets)


@every_page
def test_training_commands_are_valid(page):
    for command in re.findall(r"^    python train\.py (?:-m )?(.*)", text_of(page), re.MULTILINE):
        overrides = combinations(shlex.split(command, comments=True))[-1]
        name = options_of(overrides).data.name
        assert f"data={name}" in overrides or name == "builtin"


def test_each_row_of_the_paper_builds():
    rows = re.findall(r"^\| 2[a-g].*`(.*)`", text_of(ROOT / "docs/paper.md"), re.MULTILINE)
    commands = [f"data=kinetics400 model=c2d_r50 {row}" for row in rows]
    commands.append(commands[-1].replace("c2d_r50", "c2d_r101"))
    specs = [resolve(options_of(command.split())).model for command in commands]
    assert {len(spec.places) for spec in specs} == {0, 1, 5, 10}
    assert {(spec.depth, spec.geometry) for spec in specs} == {(50, "paper"), (101, "paper")}


def test_the_example_configs_work(tmp_path):
    pages = text_of(ROOT / "docs/training.md") + text_of(ROOT / "docs/sweeps.md")
    for name, contents in re.findall(r"```yaml\n# my_configs/(\S+)\n(.*?)```", pages, re.DOTALL):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(contents)
    plan = plan_sweep("pooling", ["data=lab", "recipe=lab", "seed=0"], tmp_path, slurm=False)
    last = plan.jobs[-1]
    assert (last.plan.model.nl_subsample, last.plan.model.depth, last.options.recipe.frames) == (
        "after",
        18,
        16,
    )
    assert (last.options.data.root, last.options.data.holdout) == ("/data/lab_videos", 0.2)


def test_the_way_to_the_equation_is_short():
    section = text_of(ROOT / "docs/architecture.md").split("## ")[1]
    paths = [
        ROOT / path for path in re.findall(r"^\| \[.*?\]\(\.\./(.*?)\)", section, re.MULTILINE)
    ]
    assert (len(paths), paths[-1].name) == (8, "equations.py")
    assert sum(len(text_of(path).splitlines()) for path in paths) <= 1200


def test_the_page_on_extending_shows_the_example_and_a_config_that_works(tmp_path):
    page = text_of(ROOT / "docs/extending.md")
    block, backbone = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert text_of(ROOT / "examples/my_lab.py").endswith(f"{block}\n\n{backbone}")
    (tmp_path / "experiment").mkdir()
    (contents,) = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "experiment/regularised.yaml").write_text(contents)
    options = resolve(compose_options(["+experiment=regularised"], tmp_path)).options
    assert (list(options.callbacks), options.recipe.label_smoothing) == (["stop", "best"], 0.1)
