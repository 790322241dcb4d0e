import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from nlnet.cli.main import main
from nlnet.cli.table_command import _COLUMNS
from results import RELEASED
from runs import error_of, nlnet, rows_of, train, training, weights_of, write_classes


def table(*arguments):
    main(["table", str(RELEASED), *arguments])


@pytest.mark.slow
def test_it_writes_tables_and_plots_without_loading_torch():
    arguments = ["table", str(RELEASED), "--out", "a.tex", "--out", "a.csv", "--format", "markdown"]
    arguments += ["--plot", "scores.pdf", "--curves", "curves.svg"]
    script = (
        f"import sys; from nlnet.cli.main import main; main({arguments}); "
        "assert not {'torch', 'pytorch_lightning'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    assert r"| nl=dot\_product | 1 | 100.0 | +" in done.stdout
    assert r"\toprule" in Path("a.tex").read_text("utf-8")
    assert Path("a.csv").read_text("utf-8").startswith("table,model,seeds,top1,")
    assert Path("scores.pdf").read_bytes().startswith(b"%PDF")
    assert "nl=dot_product" in Path("curves.svg").read_text("utf-8")


def test_every_column_can_be_asked_for(capsys):
    table("--columns", ",".join(_COLUMNS), "--bold", "--label", "tab:all", "--format", "latex")
    text = capsys.readouterr().out
    assert r"nl=dot\_product & 1 & 1 & \textbf{100.0} & \textbf{100.0} & +48.0 & " in text
    assert r"\label{tab:all}" in text


def test_a_file_is_replaced_only_on_request():
    Path("paper.tex").write_text("mine")
    with pytest.raises(SystemExit, match=r"paper\.tex already exists"):
        table("--out", "paper.tex")
    assert Path("paper.tex").read_text() == "mine"
    table("--out", "paper.tex", "--overwrite")
    assert r"nl=dot\_product" in Path("paper.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--out", "table.xlsx"], r"must end in \.txt"),
        (["--plot", f"{__file__}/a.png"], "cannot be written"),
        (["--plot", "a.png", "--curves", "a.png"], "its own file"),
        (["--baseline", "nobody"], "one of: nl=none; nl=dot_product"),
        (["--columns", "top1,accuracy"], "no column accuracy. Choose from: .*top5"),
        (["--grid", "model.nl"], "two options"),
        (["--grid", "model.nl,lr"], "no row has the option lr.*differ: model.nl"),
        (["--label", "a}b"], "--label takes"),
    ],
)
def test_a_bad_option_writes_nothing(arguments, complaint):
    with pytest.raises(SystemExit, match=complaint):
        table("--out", "good.md", *arguments)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_folds_pool_after_fine_tuning_but_not_after_a_video_was_replaced(tmp_path):
    videos = write_classes(tmp_path / "videos", classes=("ant", "bee"), videos=2)

    def run(name, fold, *more):
        train(videos, tmp_path / f"{name}/{fold}", "data.folds=2", f"data.fold={fold}", *more)

    def seeds(*folders):
        nlnet("table", *folders, "--out", "table.csv", "--overwrite")
        return [row["seeds"] for row in rows_of(Path("table.csv"))]

    for fold in (0, 1):
        run("first", fold)
        run("tuned", fold, f"model.pretrained=first/{fold}")
    assert seeds("first", "tuned") == ["1", "1"]
    write_classes(tmp_path / "other", classes=["ant"], videos=1, first=9)
    shutil.copy("other/ant/ant9.mp4", videos / "ant/ant0.mp4")
    run("later", 1)
    assert seeds("first/0", "later") == ["0", "0"]


@pytest.mark.slow
def test_real_folds_and_their_evaluations_each_pool_over_every_video(tmp_path):
    videos = write_classes(tmp_path / "videos", videos=3)
    for fold in (0, 1):
        run = tmp_path / f"runs/{fold}"
        train(videos, run, "data.folds=2", f"data.fold={fold}")
        nlnet("evaluate", run, f"run_dir=scores/{fold}", "data.workers=0")
    shutil.move("runs", "moved")  # an evaluation needs nothing from the run's folder
    for folder in ("moved", "scores"):
        nlnet("table", folder, "--out", f"{folder}.csv")
        (row,) = rows_of(Path(f"{folder}.csv"))
        lines = [line for path in Path(folder).glob("*/predictions.csv") for line in rows_of(path)]
        hits = sum(line["label"] == line["predicted"] for line in lines)
        assert (row["seeds"], row["videos_scored"]) == ("1", "9")
        assert float(row["top1"]) == pytest.approx(100 * hits / 9)
        assert float(row["score_low"]) <= 100 * hits / 9 <= float(row["score_high"])
        assert "9 held-out videos of videos (3 classes; 2 folds pooled)" in row["caption"]


@pytest.mark.slow
def test_plain_weights_replaced_at_their_path_are_another_experiment(run, videos, tmp_path):
    state = {k: v for k, v in weights_of(run).items() if not k.startswith(("head.", "non_local."))}
    options = "model.pretrained=weights.pt", "trainer.max_steps=1"
    for seed, scale in ((0, 1), (1, 1), (2, 2)):
        torch.save(state | {"conv1.weight": scale * state["conv1.weight"]}, "weights.pt")
        train(videos, tmp_path / f"runs/{seed}", *options, f"seed={seed}")
    nlnet("table", "runs", "--out", "table.csv")
    assert [row["seeds"] for row in rows_of(Path("table.csv"))] == ["2", "1"]
    assert "other weights" in error_of(*training(videos, "runs/0", *options, "seed=0"))


@pytest.mark.slow
def test_an_imported_checkpoint_replaced_at_its_path_gets_another_row(run, videos):
    stored = torch.load(run / "checkpoints/last.ckpt") | {"origin": {}}
    for number in (0, 1):
        stored["state_dict"]["conv1.weight"] *= 2
        torch.save(stored, "imported.ckpt")
        data = "data=folder", f"data.root={videos}", "data.workers=0"
        nlnet("evaluate", "imported.ckpt", *data, f"run_dir=scores/{number}")
    nlnet("table", "scores", "--out", "table.csv")
    assert len(rows_of(Path("table.csv"))) == 2
