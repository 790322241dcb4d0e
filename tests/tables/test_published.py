"""The real configs and networks must get the figures that docs/paper.md lists."""

import re
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import pytest
import yaml

from nlnet.options.compose import compose_values
from nlnet.options.resolve import _model, _preprocessing
from nlnet.options.schema import Options, parse
from nlnet.tables.files import read_tables
from nlnet.tables.formats import as_text
from nlnet.tables.published import published
from results import account, changed, evaluation, result, tables_of, write

PAPER = (Path(__file__).parents[2] / "docs/paper.md").read_text("utf-8")
FIVE = "model.nl=embedded_gaussian model.nl_at=5"


@cache
def options_of(command):
    return parse(Options, compose_values(command.split()))


def finished(command="", data="kinetics400", **changes):
    """What result.json would hold. `model.*` words are set directly, since Hydra is slow."""
    words = command.split()
    base = options_of(" ".join([f"data={data}", *(w for w in words if not w.startswith("model."))]))
    values = base.model_dump()
    for key, value in (
        w.removeprefix("model.").split("=") for w in words if w.startswith("model.")
    ):
        values["model"][key] = yaml.safe_load(value)
    options = parse(Options, values)
    classes, trained, scored = (157, 7985, 1863) if data == "charades" else (400, 240_000, 19_500)
    recipe = options.recipe
    facts = {
        "options": options.model_dump(),
        "model": asdict(replace(_model(options, None, recipe.frames), num_classes=classes)),
        "protocol": {"split": "val", **asdict(_preprocessing(recipe, None))},
        "class_names": list(map(str, range(classes))),
        **dict.fromkeys(("videos_listed", "videos_expected", "videos_scored"), scored),
        "training__videos": trained,
        "training__steps": recipe.steps,
        "training__clips_per_pass": recipe.clips_per_device,
    }
    return changed(changed(result(), **facts), **changes)


def figures(folder, contents):
    (table,) = read_tables([write(folder, contents)])
    return published(table.rows[0])


def test_every_row_of_tables_2a_to_2f(tmp_path):
    listed = {
        f"model=c2d_r{depth} {options}": tuple(map(float, cell.split("/")))
        for options, *cells in re.findall(r"^\| 2[a-f] \| `(.*)` \|(.*)\|(.*)\|", PAPER, re.M)
        for depth, cell in zip((50, 101), cells, strict=True)
        if cell.strip()
    }
    assert len(listed) == 23
    assert {command: figures(tmp_path, finished(command)) for command in listed} == listed


def test_long_clips_and_charades_must_start_from_the_papers_runs(tmp_path):
    network = f"model=i3d_r101 {FIVE}"

    def after(start):
        return {"options__model__pretrained": "/deleted/since", "start": account(start)}

    for lr, expected in ((0.01, [(77.7, 93.3), (37.5,)]), (0.1, [None, None])):
        short = finished(network, options__recipe__lr=lr)
        long = finished(f"{network} recipe=kinetics_128", **after(short))
        charades = finished(FIVE, "charades", **after(long))
        assert [figures(tmp_path, long), figures(tmp_path, charades)] == expected
    assert figures(tmp_path / "direct", finished(f"{network} recipe=kinetics_128")) is None


@pytest.mark.parametrize(
    "change",
    [
        {"options__recipe__lr": 0.02},
        {"options__recipe__not_invented_yet": 0.1},
        {"options__trainer__sync_batchnorm": True},
        {"options__trainer__limit_train_batches": 10},
        {"options__model__pretrained": None},
        {"options__data__name": "kinetics600"},
        {"training__steps": 2},
        {"training__clips_per_pass": 2},
        {"training__videos": 4000},
        {"videos_scored": 400, "videos_expected": 400},
        {"protocol__test_crops": 1},
        {"protocol__split": "test"},
        {"protocol__sampling": "uniform"},
        {"options__data__folds": 2, "options__data__fold": 0},
        {"model__nl_norm": "none"},
        {"model__nl_at": "res4.0"},
        {"model__width": 32},
    ],
    ids=str,
)
def test_any_departure_from_the_paper_drops_the_figure(tmp_path, change):
    assert figures(tmp_path, finished(FIVE, **change)) is None


def test_values_count_and_names_do_not(tmp_path):
    same = {
        "options__recipe__name": "mine",
        "options__recipe__lr_drops": [0.375, 0.75],
        "options__trainer__devices": 8,
        "model__nl_at": ["res3.1", "res3.3", "res4.1", "res4.3", "res4.5"],
    }
    assert figures(tmp_path, finished(FIVE, **same)) == (73.8, 91.0)


def test_an_evaluation_needs_the_papers_training_and_views(tmp_path):
    scored = evaluation(finished(), "/a.ckpt")
    assert figures(tmp_path, scored) == (71.8, 89.7)
    assert figures(tmp_path, changed(scored, protocol__test_clips=1)) is None
    assert figures(tmp_path, evaluation(finished(), "/imported.ckpt", recorded=False)) is None


def test_table_2a_fits_a_terminal(tmp_path):
    kinds = ("none", "gaussian", "embedded_gaussian", "dot_product", "concatenation")
    results = [
        finished(f"model.nl={kind}", video_top1=72 + n / 4 + seed * n / 9) | {"seed": seed}
        for n, kind in enumerate(kinds)
        for seed in range(3)
    ]
    text = as_text(tables_of(tmp_path, *(r | {"video_top5": 90.0} for r in results)))
    assert max(map(len, text.splitlines())) <= 110
    assert "72.7 / 90.5" in text
    assert "Published figures are from Wang et al." in " ".join(text.split())
