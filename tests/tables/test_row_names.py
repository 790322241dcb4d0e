import pytest

from nlnet.runs.identity import Key
from nlnet.tables.row_names import name_rows

PLAIN = {"model.arch": "c2d", "model.nl": "none", "recipe.lr": 0.1}
BLOCK = PLAIN | {"model.nl": "gaussian", "model.nl_at": ["res3.0"]}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([BLOCK], ["arch=c2d nl=gaussian"]),
        ([PLAIN, BLOCK], ["nl=none", "nl=gaussian"]),
        (
            [PLAIN, BLOCK | {"recipe.lr": 0.01}],
            ["nl=none recipe.lr=0.1", "nl=gaussian recipe.lr=0.01"],
        ),
        (
            [BLOCK, BLOCK | {"model.nl_at": ["res2.0", "res4.1"]}],
            ["nl_at=[res3.0]", "nl_at=[res2.0,res4.1]"],
        ),
        (
            [PLAIN, PLAIN | {"model.head": "motion"}],
            ["arch=c2d nl=none", "arch=c2d nl=none head=motion"],
        ),
    ],
)
def test_a_row_is_named_by_the_options_that_differ(rows, expected):
    assert name_rows([Key(row, {}) for row in rows], [None] * len(rows)) == expected


def test_code_tells_rows_apart_only_by_a_part_that_both_ran():
    rows = [
        Key(PLAIN, {"code of loss": "a", "code of backbone": "b", "steps": 5}),
        Key(PLAIN, {"code of backbone": "c", "steps": 6}),
    ]
    assert name_rows(rows, ["x", "x"]) == ["x (code of backbone: b)", "x (code of backbone: c)"]


def test_no_two_rows_get_one_name():
    alike = [Key(PLAIN | {"recipe.lr": value}, {}) for value in (1, "1", 1.0)]
    assert len(set(name_rows(alike, ["x", "x (2)", "x"]))) == 3
