import pytest

from nlnet.tables.files import write_tables
from results import predicted, write_sweep
from runs import error_of, nlnet, rows_of


@pytest.fixture
def sweep(tmp_path):
    jobs = []
    for fold, (labels, guesses, people) in enumerate([("ab", "ac", "xy"), ("c", "c", "@")]):
        facts = {"options__data__folds": 2, "options__data__fold": fold, "protocol__split": "val"}
        jobs.append(("=plain", predicted(labels, guesses, 3, "none", 2 * fold, people, **facts)))
    return write_sweep(tmp_path, [(*job, "finished") for job in jobs])


def test_a_cross_validation_writes_every_folds_predictions_to_one_file(sweep):
    write_tables(sweep)
    assert (sweep / "predictions.csv").read_text().splitlines() == [
        "table,model,seed,fold,video,label,predicted,probability,group",
        "1,'=plain,3,0,v0,a,a,,x",
        "1,'=plain,3,0,v1,b,c,,y",
        "1,'=plain,3,1,v2,c,c,,'@",
    ]


def test_the_table_command_writes_it_for_some_groups(sweep):
    path = sweep / "some.csv"
    assert "both name" in error_of("table", sweep, "--predictions", path, "--out", path)
    nlnet("table", sweep, "--predictions", path, "--groups", "y,@")
    assert [row["video"] for row in rows_of(path)] == ["v1", "v2"]
