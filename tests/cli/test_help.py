"""What `--help` offers must be there, and its examples must work."""

import re
import shlex
from pathlib import Path

import pytest

from nlnet.options.compose import CONFIG_DIR, combinations, compose_options, compose_values
from runs import error_of


def help_of(command, capsys):
    assert error_of(command, "--help") == "0"
    return capsys.readouterr().out


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_help_is_short_and_names_real_options(command, capsys):
    text = help_of(command, capsys)
    assert len(text.splitlines()) <= 60
    assert "${" not in text
    assert "???" not in text
    values = compose_values([])
    for section, key in re.findall(r"\b(data|model|recipe)\.(\w+)=", text):
        assert key in values[section]


def test_trainings_examples_are_valid_and_its_file_of_options_exists(capsys):
    text = help_of("train", capsys)
    examples = re.findall(r"^  nlnet train (?:-m )?(.*)", text, re.MULTILINE)
    kinds = [compose_options(combinations(shlex.split(line))[-1]).model.nl for line in examples]
    assert set(kinds) == {"embedded_gaussian", "dot_product"}
    (path,) = re.findall(r"^  (.*train\.yaml)$", text, re.MULTILINE)
    assert Path(path).is_file()


def test_sweeps_help_lists_every_sweep(capsys):
    listed = re.findall(r"^  (\w+)  ", help_of("sweep", capsys).split("\n\n")[2], re.MULTILINE)
    assert sorted(listed) == sorted(path.stem for path in CONFIG_DIR.glob("sweep/*.yaml"))
