"""The docs name only files, configs, options and commands that exist."""

import re
import shlex
import sys
import traceback
from functools import cache
from inspect import signature
from pathlib import Path

import pytest
from pytorch_lightning import Trainer

from nlnet import non_local
from nlnet.cli.main import COMMANDS
from nlnet.nn import equations
from nlnet.options.compose import GROUPS, combinations, compose_options
from nlnet.options.resolve import resolve
from nlnet.options.schema import LoggerOptions, Options
from runs import nlnet, plan_sweep, training, write_classes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = sorted(ROOT.glob("scripts/*"))
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text("utf-8").replace("\\\n", " ")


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
        name = compose_options(overrides).data.name
        assert f"data={name}" in overrides or name == "builtin"


def test_each_row_of_the_paper_builds():
    rows = re.findall(r"^\| 2[a-g].*`(.*)`", text_of(ROOT / "docs/paper.md"), re.MULTILINE)
    commands = [f"data=kinetics400 model=c2d_r50 {row}" for row in rows]
    commands.append(commands[-1].replace("c2d_r50", "c2d_r101"))
    specs = [resolve(compose_options(command.split())).model for command in commands]
    assert {len(spec.places) for spec in specs} == {0, 1, 5, 10}
    assert {(spec.depth, spec.geometry) for spec in specs} == {(50, "paper"), (101, "paper")}


def test_the_example_configs_work(tmp_path):
    pages = text_of(ROOT / "docs/training.md") + text_of(ROOT / "docs/sweeps.md")
    for name, contents in re.findall(r"```yaml\n# my_configs/(\S+)\n(.*?)```", pages, re.DOTALL):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(contents)
    plan = plan_sweep("pooling", ["data=lab", "recipe=lab", "seed=0"], tmp_path, slurm=False)
    last = plan.jobs[-1]
    assert (last.plan.model.nl_subsample, last.options.recipe.frames) == ("after", 16)
    assert Path(last.options.data.root) == Path("/data/lab_videos").absolute()
    assert last.options.data.holdout == "auto"


def test_the_way_to_the_equation_lists_the_files_on_the_stack(tmp_path, monkeypatch):
    section = text_of(ROOT / "docs/architecture.md").split("## ")[1]
    listed = re.findall(r"^\| \[.*?\]\(\.\./src/nlnet/(.*?)\)", section, re.MULTILINE)
    package, stacks = Path(equations.__file__).parents[1], []

    def note_the_stack(frame, event, _):
        if event == "call" and frame.f_code is non_local.__code__:
            files = [Path(call.filename) for call in traceback.extract_stack(frame)]
            ours = [file.relative_to(package) for file in files if file.is_relative_to(package)]
            stacks.append(list(dict.fromkeys(file.as_posix() for file in ours)))

    monkeypatch.chdir(tmp_path)
    command = training(write_classes(tmp_path / "videos"), "run", "model.nl=embedded_gaussian")
    sys.setprofile(note_the_stack)
    try:
        nlnet(*command, "trainer.max_steps=1")
    finally:
        sys.setprofile(None)
    in_training = [stack for stack in stacks if "training/module.py" in stack]
    assert in_training[0] == [file for file in listed if file != "nn/equations.py"]


def test_the_page_on_extending_shows_the_example_and_a_config_that_works(tmp_path):
    page = text_of(ROOT / "docs/extending.md")
    block, backbone = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert text_of(ROOT / "examples/my_lab.py").endswith(f"{block}\n\n{backbone}")
    (tmp_path / "experiment").mkdir()
    (contents,) = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "experiment/regularised.yaml").write_text(contents)
    options = resolve(compose_options(["+experiment=regularised"], tmp_path)).options
    assert (list(options.callbacks), options.recipe.label_smoothing) == (["stop", "best"], 0.1)
