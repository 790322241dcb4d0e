import json
import shutil

import pytest
import yaml

from nlnet.errors import InputError
from nlnet.tables.cells import status
from nlnet.tables.files import read_tables
from nlnet.tables.runs import find_runs
from results import RELEASED, result, write, write_runs, write_sweep
from systems import needs_links


def test_released_results_open():
    (table,) = read_tables([RELEASED])
    assert [(row.name, row.scores("top1")) for row in table.rows] == [
        (
            "nl=none",
            {0: json.loads((RELEASED / "baseline/result.json").read_text())["video_top1"]},
        ),
        ("nl=dot_product", {0: 100.0}),
    ]
    assert table.rows[1].baseline is table.rows[0]


@needs_links
def test_a_run_reached_twice_counts_once(tmp_path):
    write_runs(tmp_path / "a", *(result(seed) for seed in range(11)))
    (tmp_path / "link").symlink_to(tmp_path / "a")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    runs = find_runs([tmp_path, tmp_path / "link", tmp_path / "a" / "3"])
    assert [run.seed for run in runs] == list(range(11))


def test_every_state_of_a_job_shows(tmp_path):
    states = ["finished", "Out of memory.", "unfinished", "missing", "missing"]
    jobs = [("one", result(seed), state) for seed, state in enumerate(states)]
    (table,) = read_tables([write_sweep(tmp_path, jobs)])
    (row,) = table.rows
    assert (list(row.finished), status(row, table)) == ([0], "1 failed, 1 unfinished, 2 missing")
    assert row.pending[0].reason == "Out of memory."


def test_a_part_of_a_sweep_keeps_its_names(tmp_path):
    write_sweep(tmp_path, [("a", result(), "finished"), ("b", result(nl="gaussian"), "finished")])
    assert [run.row for run in find_runs([tmp_path / "job1"])] == ["b"]


def test_a_job_loses_its_name_if_its_folder_holds_another_experiment(tmp_path):
    write_sweep(tmp_path, [("a", result(), "finished"), ("b", result(nl="gaussian"), "finished")])
    write(tmp_path / "job1", result(nl="dot_product"))
    assert [row.name for row in read_tables([tmp_path])[0].rows] == ["nl=none", "nl=dot_product"]


def test_a_run_outside_a_sweep_that_has_not_finished_joins_its_row(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    for folder, seed, nl in (("a", 1, "dot_product"), ("b", 0, "gaussian")):
        (tmp_path / folder).mkdir()
        contents = result(seed, nl=nl)
        plan = {key: contents[key] for key in ("format_version", "options", "model", "protocol")}
        (tmp_path / folder / "plan.json").write_text(json.dumps(plan))
        (tmp_path / folder / "config.yaml").write_text(yaml.safe_dump(plan["options"]))
    (tmp_path / "b/error.txt").write_text("No.")
    (table,) = read_tables([tmp_path])
    assert {row.name: (len(row.finished), status(row, table)) for row in table.rows} == {
        "nl=none": (1, ""),
        "nl=dot_product": (1, "1 unfinished"),
        "nl=gaussian": (0, "1 failed"),
    }


def test_an_unfinished_run_without_a_plan_is_left_out_with_a_warning(monkeypatch):
    warnings = []
    monkeypatch.setattr("nlnet.tables.runs.log.warning", lambda _, folder: warnings.append(folder))
    folders = [run.folder.name for run in find_runs([RELEASED.parent / "0.2.0"])]
    assert folders == ["evaluation", "finished", "seed0", "seed0", "seed0"]
    assert [folder.name for folder in warnings] == ["stopped"]


def test_the_config_that_wandb_saves_is_not_a_run(tmp_path):
    files = write(tmp_path, result()) / "wandb" / "run" / "files"
    files.mkdir(parents=True)
    wrapped = {key: {"value": value} for key, value in result()["options"].items()}
    (files / "config.yaml").write_text(yaml.safe_dump(wrapped))
    assert len(find_runs([tmp_path])) == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not JSON"),
        ("\udcff\0", "not JSON"),
        ("[]", "no format_version"),
        (json.dumps(result(format_version=3)), "has format 3.*Upgrade"),
        (json.dumps(result(top1="high")), "video_top1"),
        (json.dumps(result(top1=float("nan"))), "video_top1"),
        (json.dumps(result(protocol={})), "protocol.split"),
        (json.dumps(result(options={})), "options"),
        (json.dumps(result(nl="gaussian", model__nl_at="res9")), "res9"),
    ],
    ids=range(9),
)
def test_a_damaged_or_newer_result_is_named(tmp_path, text, complaint):
    (tmp_path / "result.json").write_text(text, "utf-8", errors="surrogateescape")
    with pytest.raises(InputError, match=f"result.json .*{complaint}"):
        find_runs([tmp_path])


def test_a_newer_sweep_and_folders_without_runs_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no run"):
        find_runs([tmp_path])
    with pytest.raises(InputError, match="not a folder"):
        find_runs([tmp_path / "absent"])
    (tmp_path / "sweep.json").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match=r"sweep\.json has format 3"):
        find_runs([tmp_path])
