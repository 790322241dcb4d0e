"""An edit changes the code key of the runs that use the edited code, and of no others."""

import sys
from pathlib import Path

import pytest

from nlnet import plugins
from nlnet.models.build import BACKBONES
from nlnet.nn.registry import BLOCKS
from nlnet.options.compose import compose_options
from nlnet.options.resolve import resolve
from nlnet.provenance import ours
from nlnet.provenance.digests import code_digests
from nlnet.provenance.syntax import digest_of, statements
from runs import nlnet, training, write_classes

RUNS = {
    "baseline": "model.nl=none",
    "gaussian": "model.nl=gaussian",
    "dot_product": "model.nl=dot_product",
    "squeeze_excite": "model.nl=squeeze_excite",
    "timm": "model=timm model.arch_options.network=test_resnet",
}
BLOCKED = {"gaussian", "dot_product", "squeeze_excite"}


@pytest.fixture(scope="module")
def specs():
    return {name: resolve(compose_options(command.split())).model for name, command in RUNS.items()}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("nn/equations.py", "key.mT / positions", "key.mT", {"dot_product", "squeeze_excite"}),
        ("nn/equations.py", "dim=-1)", "dim=1)", {"gaussian", "squeeze_excite"}),
        (
            "nn/equations.py",
            "    raise Not",
            "    if kind == 'new':\n        return key\n    raise Not",
            {"squeeze_excite"},
        ),
        ("nn/equations.py", "# Eq. (4)", "# Equation 4", set()),
        ("nn/equations.py", "for every pair:", "for all pairs:", set()),
        ("nn/positions.py", "def time_code(", "def time_code(extra, ", BLOCKED),
        ("nn/relatives.py", "\nclass ", "\nEDITED = 1\nclass ", {"squeeze_excite"}),
        ("nn/options.py", '"concatenation"', '"concatenation", "new"', set()),
        ("models/resnet.py", "\nclass ", "\nEDITED = 1\nclass ", set(RUNS) - {"timm"}),
        ("models/timm_nets.py", "\nclass ", "\nEDITED = 1\nclass ", {"timm"}),
        ("training/module.py", "0.999", "0.99", set(RUNS)),
        ("tables/captions.py", "\ndef ", "\nEDITED = 1\ndef ", set()),
    ],
)
def test_an_edit_of_nlnet(specs, monkeypatch, file, old, new, expected):
    before = {name: code_digests(spec, [], {}) for name, spec in specs.items()}
    text = ours.IMPORTED[file].decode()
    assert old in text
    monkeypatch.setitem(ours.IMPORTED, file, text.replace(old, new, 1).encode())
    assert {name for name in specs if code_digests(specs[name], [], {}) != before[name]} == expected


@pytest.mark.parametrize("kind", ["none", "embedded_gaussian"])
def test_every_file_that_a_step_runs_is_in_the_key(tmp_path, kind):
    ran = set()

    def note_the_file(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(str(ours.PACKAGE)):
            callers = set()
            caller = frame
            while caller:
                callers.add(caller.f_code.co_name)
                caller = caller.f_back
            if callers & {"training_step", "test_step", "__getitem__", "__getitems__"}:
                ran.add(Path(frame.f_code.co_filename).relative_to(ours.PACKAGE).as_posix())

    command = training(write_classes(tmp_path / "videos"), tmp_path / "run", f"model.nl={kind}")
    sys.setprofile(note_the_file)
    try:
        nlnet(*command, "trainer.max_steps=1")
    finally:
        sys.setprofile(None)
    counted = {ours.EVERY_RUN} if kind == "none" else {ours.EVERY_RUN, ours.BLOCKS}
    assert {"models/resnet.py", "data/transforms.py"} <= ran
    assert {file for file in ran if ours.used_by(file) not in counted} <= {"nn/options.py"}


def test_a_digest_is_the_same_in_every_python():
    source = 'def f(x, *, y=1.5):\n    return [f"{x:>{y}} é" for x in range(3) if x is not None]\n'
    assert digest_of(statements(source)) == "ddaaa37b0df8"


LAB = """
import math
import nlnet
from torch import nn

GAIN = 2

def shared(x):
    return x.tanh()

def only_second(x):
    return x * math.pi

@nlnet.register_block("first")
class First(nn.Module):
    def __init__(self, channels):
        super().__init__()

    def forward(self, x):
        return x + GAIN * shared(x)

class Second(nn.Module):
    def __init__(self, channels):
        super().__init__()

    def forward(self, x):
        return x + only_second(shared(x))

nlnet.register_block("second")(Second)

@nlnet.register_block("third")
class Third(First):
    def forward(self, x):
        return super().forward(x) - 1

if __name__ == "__main__":
    print(First(4))
"""
LAB_BLOCKS = ("first", "second", "third")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    blocks, backbones = dict(BLOCKS), dict(BACKBONES)
    yield tmp_path / "edited_lab.py"
    for registry, before in ((BLOCKS, blocks), (BACKBONES, backbones)):
        registry.clear()
        registry.update(before)
    sys.modules.pop("edited_lab", None)
    plugins._imported.clear()


def lab_keys():
    commands = {nl: ["plugins=[edited_lab]", f"model.nl={nl}"] for nl in ("none", *LAB_BLOCKS)}
    return {nl: resolve(compose_options(command)).code for nl, command in commands.items()}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("GAIN = 2", "# How strongly.\nGAIN = (\n    2\n)", set()),
        ("print(First(4))", "print(First(8))", set()),
        ("GAIN = 2", "GAIN, SPARE = 2, 1", {"first", "third"}),
        ("GAIN = 2", "GAIN = 3", {"first", "third"}),
        ("x + GAIN", "x - GAIN", {"first", "third"}),
        ("math.pi", "math.e", {"second"}),
        ("(x) - 1", "(x) - 2", {"third"}),
        ("x.tanh()", "x.relu()", set(LAB_BLOCKS)),
        ("GAIN = 2", "GAIN = 2\nnn.ReLU.unused = 1", {"none", *LAB_BLOCKS}),
    ],
)
def test_an_edit_of_a_plugin(lab, old, new, expected):
    lab.write_text(LAB)
    before = lab_keys()
    lab.write_text(LAB.replace(old, new))
    after = lab_keys()
    assert {nl for nl in before if before[nl] != after[nl]} == expected


def test_a_plugins_block_depends_on_ours_only_if_it_builds_on_them(lab, monkeypatch):
    lab.write_text(LAB.replace("math.pi", "nlnet.NonLocalBlock.__name__.count('N')"))
    before = lab_keys()
    edited = ours.IMPORTED["nn/equations.py"].replace(b"key.mT / positions", b"key.mT")
    monkeypatch.setitem(ours.IMPORTED, "nn/equations.py", edited)
    after = lab_keys()
    assert {nl for nl in before if before[nl] != after[nl]} == {"second"}


CELL = """
import nlnet
from torch import nn

GAIN, UNUSED = 1, 1

def scaled(x):
    return sum([GAIN * x for _ in range(2)])

@nlnet.register_block("in_a_cell")
class InACell(nn.Module):
    SHIFT = 0

    def __init__(self, channels):
        super().__init__()

    def forward(self, x):
        return scaled(x) + self.SHIFT
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("= 1, 1", "= 5, 1", True),
        ("= 1, 1", "= 1, 5", False),
        ("T = 0", "T = 1", True),
        ("range(2)", "range(3)", True),
    ],
)
def test_an_edit_in_a_notebook(lab, old, new, counts):
    keys = []
    for number, cell in enumerate([CELL, CELL.replace(old, new)]):
        path = lab.with_name(f"cell{number}.py")
        path.write_text(cell)
        exec(compile(cell, path, "exec"), {"__name__": "__main__"})
        keys.append(resolve(compose_options(["model.nl=in_a_cell"])).code)
    assert (keys[0] != keys[1]) == counts
