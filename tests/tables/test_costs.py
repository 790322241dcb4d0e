import pytest
import torch
from torch import nn

from nlnet.cli.main import main
from nlnet.inference.costs import peak_bytes
from nlnet.runs.costs import Cost, Costs, network_key
from nlnet.runs.events import Event, Recording, save_events
from nlnet.tables.captions import caption
from nlnet.tables.files import read_tables
from nlnet.tables.plots import plot_cost
from results import RELEASED, cells, result, write_runs, write_sweep


def timed_sweep(folder, *kinds):
    write_sweep(folder, [(nl, result(nl=nl), "finished") for nl in kinds])
    networks = {}
    for number, run in enumerate(read_tables([folder])[0].runs, 1):
        turns = [number * each for each in (1.0, 1.1, 0.8, 50.0, 1.2)]
        cost = Cost(clip=[8, 32, 32], batch=4, milliseconds=turns, peak_bytes=number * 10**7)
        networks[network_key(run.result)] = cost
    Costs(hardware="an abacus", networks=networks).write(folder)
    return folder


def test_a_disturbed_turn_moves_neither_the_time_nor_its_spread(tmp_path, monkeypatch):
    (table,) = read_tables([timed_sweep(tmp_path, "none", "gaussian")])
    assert cells(table)["ms/clip"] == ["1.10 ± 0.10", "2.20 ± 0.20"]
    assert cells(table)["peak MB"] == ["10.0", "20.0"]
    assert "on an abacus" in caption(table)

    monkeypatch.setattr("nlnet.tables.plots._save", lambda figure, _: figure)
    by_time = plot_cost([table], "png").axes[1]
    dots = [line.get_xydata()[0].tolist() for line in by_time.lines if line.get_marker() != "None"]
    assert dots == [[1.1, 50], [2.2, 50]]


def test_rows_that_were_timed_apart_show_no_time(tmp_path):
    (table,) = read_tables([timed_sweep(tmp_path / nl, nl) for nl in ("none", "gaussian")])
    assert "ms/clip" not in cells(table)


def test_peak_memory_counts_what_is_held_at_once():
    class Pairs(nn.Linear):
        def forward(self, x):
            for _ in range(3):  # Each matrix is freed before the next is made.
                total = (x @ x.T).sum()
            return total

    held = 4 * (1000 * 10 + 100 * 100 + 100)
    found = peak_bytes(Pairs(100, 100), torch.ones(1000, 10))
    assert found == pytest.approx(held + 4 * 1000**2, rel=0.005)


def test_runs_of_an_earlier_release_can_be_measured(capsys):
    main(["table", str(RELEASED), "--measure", "--columns", "time,memory", "--format", "markdown"])
    assert "| model | ms/clip | peak MB |" in capsys.readouterr().out


def test_scores_of_whole_recordings_are_columns(tmp_path):
    write_runs(tmp_path, result(0), result(1))
    for seed, end in enumerate((4.0, 3.0)):
        true, found = [Event(0.0, 4.0, "a")], [Event(0.0, end, "a", 0.9)]
        save_events(tmp_path / str(seed), [Recording("v.mp4", 0.0, 10.0, "g", true, found)])
    assert cells(read_tables([tmp_path])[0])["time right"] == ["95.0 ± 7.1"]
