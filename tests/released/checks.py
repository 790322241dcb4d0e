"""Comparisons of today's files with those that a release wrote."""

import pytest

from released.commands_0_3_0 import figures
from runs import nlnet, rows_of


def close_to(values, name=""):
    """Processors round differently, and a few steps of training magnify that.

    0.3.0 also rounded the features of frozen layers to bfloat16.
    """
    return pytest.approx(values, rel=2e-2 if name.startswith("vit") else 2e-3, abs=1e-5)


def results_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("result.json")}


def table_of(*folders, out):
    nlnet("table", *folders, "--out", out)
    return figures(out)


def assert_same_figures(rows, expected):
    assert rows == [pytest.approx(row, abs=1e-6) for row in expected]


def assert_same_predictions(folder, stored, columns=("video", "label", "predicted", "group")):
    now, then = rows_of(folder / "predictions.csv"), rows_of(stored / "predictions.csv")
    for column in columns:
        assert [row[column] for row in now] == [row[column] for row in then]
    expected = [float(row["probability"]) for row in then]
    assert [float(row["probability"]) for row in now] == close_to(expected, stored.name)
