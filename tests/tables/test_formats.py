import csv
import io
import re
import shutil
import subprocess

import pytest
from PIL import Image

from nlnet.errors import InputError
from nlnet.tables.files import read_tables, write_tables
from nlnet.tables.formats import (
    as_csv,
    as_latex,
    as_markdown,
    as_text,
    escape_latex,
    escape_markdown,
)
from nlnet.tables.grouping import TableLayout
from nlnet.tables.plots import mean_curve, plot_curves, plot_scores
from results import cells, result, tables_of, write_runs, write_sweep

AWKWARD = [
    "[res3.1,res4.3]",
    "*a_b|c* <i>",
    "=cmd()",
    r"_50% & #1 $\frac$ {x} ~^",
    'été ą 中 -- "q" !`',
    "two\nlines\x1b[2J",
]


@pytest.fixture
def awkward(tmp_path):
    jobs = [
        (name, result(seed, 60.0 - n + seed * n / 3, "gaussian", model__nl_norm=str(n)), "finished")
        for n, name in enumerate(AWKWARD)
        for seed in (0, 1)
    ]
    jobs += [("(plain)", result(0, 59.0), "finished"), ("(plain)", result(1, 60.0), "finished")]
    jobs.append(("(plain)", result(2), r"Cannot read C:\a_b\$x%.mp4 {"))
    layout = TableLayout(bold=True, label="tab:a_b")
    return read_tables(
        [write_sweep(tmp_path / "sweep", jobs, title="Table 2a: 100% of a_b")], layout=layout
    )


def test_csv_holds_numbers_and_inert_names(awkward):
    rows = list(csv.DictReader(io.StringIO(as_csv(awkward))))
    assert [row["model"] for row in rows[:4]] == [*AWKWARD[:2], "'=cmd()", AWKWARD[3]]
    assert float(rows[2]["difference"]) == pytest.approx(-1 - 1 / 6)
    assert (rows[-1]["status"], rows[-1]["difference"]) == ("1 failed", "")


def test_markdown_keeps_its_columns_and_sets_no_emphasis(awkward):
    lines = [line for line in as_markdown(awkward).splitlines() if line.startswith("|")]
    assert {line.count("|") - line.count("\\|") for line in lines} == {8}
    assert escape_markdown("[a](b) [1, 2]") == r"[a\](b) [1, 2]"
    assert lines[3].startswith(r"| \*a\_b\|c\* \<i\> |")
    assert [escape_markdown(text) for text in ("1. a", "- a", "+1.5", "-2")] == [
        r"1\. a",
        r"\- a",
        "+1.5",
        "-2",
    ]


def test_the_terminal_gets_no_control_codes(awkward):
    assert r"two\nlines\x1b[2J" in as_text(awkward)


def test_latex_is_escaped(awkward):
    text = as_latex(awkward)
    assert "    {[}res3.1,res4.3{]} & 2 & \\textbf{60.0 $\\pm$ 0.0} & " in text
    assert r"\label{tab:a_b}" in text
    assert r"\_50\% \& \#1 \$\textbackslash{}frac\$ \{x\} \textasciitilde{}" in text
    assert "$-$1.2 " in text


def test_notes_stay_out_of_the_typeset_table(awkward):
    typeset, _, after = as_latex(awkward).partition("\\end{table}\n")
    assert "Cannot read" not in typeset
    assert "% (plain): seed 2 failed. Cannot read" in after
    assert all(line.startswith("% ") for line in after.splitlines())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_with_any_character(awkward, tmp_path):
    characters = " ".join(escape_latex(chr(code)) for code in range(0x400))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        + f"\n{as_latex(awkward)}\n{characters.replace(' ', chr(10))}\n"
        + r"\end{document}",
        "utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, (tmp_path / "paper.log").read_text("latin-1")[-1000:]


@pytest.mark.filterwarnings("error")
def test_a_plot_draws_dollars_as_text_and_chinese_without_a_warning(awkward):
    (awkward[0].rows[4].runs[0].folder / "metrics.csv").write_text("step,val_clip_top1\n9,10\n")
    scores, curves = (plot(awkward, "svg").decode() for plot in (plot_scores, plot_curves))
    assert r"$\frac$" in scores
    for picture in (scores, curves):
        assert "中" in picture or "U+4E2D" in picture


def test_equal_seeds_all_show_and_one_seed_is_not_called_a_spread(tmp_path, monkeypatch):
    monkeypatch.setattr("nlnet.tables.plots._save", lambda figure, _: figure)
    figure = plot_scores(tables_of(tmp_path / "a", *(result(seed) for seed in range(3))), "png")
    points = [tuple(point) for line in figure.axes[0].lines for point in line.get_xydata()]
    assert len(set(points)) == 4
    assert {score for score, _ in points} == {50}
    figure = plot_scores(tables_of(tmp_path / "b", result(), result(nl="gaussian")), "png")
    assert figure.subfigs[0].get_supxlabel() == "Each dot is one seed."


def test_chosen_columns_keep_the_status_and_the_caption_follows_them(tmp_path):
    jobs = [("a", result(), "finished"), ("b", result(nl="gaussian"), "finished")]
    jobs.append(("b", result(1, nl="gaussian"), "missing"))
    tables = read_tables(
        [write_sweep(tmp_path, jobs)], layout=TableLayout(columns=["params", "top1"])
    )
    assert list(cells(tables[0])) == ["model", "params", "top-1", "status"]
    assert "Δ" not in as_text(tables)


def test_scores_that_print_alike_are_both_bold_and_each_table_has_its_own_label(tmp_path):
    results = [result(0, 70.04), result(0, 69.96, "gaussian"), result(0, 69.9, "dot_product")]
    tables = tables_of(tmp_path, *results, result(class_names=["a"]), bold=True, label="t")
    assert re.findall(r"\*\*(.*?)\*\*", as_markdown(tables)) == ["70.0", "70.0", "50.0"]
    assert re.findall(r"\\label{(.*)}", as_latex(tables)) == ["t", "t-2"]


def test_a_grid_has_each_score_in_its_cell_and_hides_no_difference(tmp_path):
    def run(top1, nl, lr, **more):
        return result(0, top1, nl, options__recipe__lr=lr, **more)

    grid = {"grid": ["model.nl", "recipe.lr"], "bold": True}
    results = [run(10, "none", 0.1), run(20, "none", 0.2), run(30, "gaussian", 0.2)]
    tables = tables_of(tmp_path, *results, **grid)
    assert "| none | 10.0 | 20.0 |\n| gaussian |  | **30.0** |" in as_markdown(tables)
    assert list(cells(tables[0])) == [r"model.nl \ recipe.lr", "0.1", "0.2"]
    assert "also differ" not in as_text(tables)

    results.append(run(40, "gaussian", 0.1, options__recipe__label_smoothing=0.1))
    text = as_text(tables_of(tmp_path, *results, **grid))
    assert "The cells also differ in recipe.label_smoothing." in text
    with pytest.raises(InputError, match="would share a cell"):
        as_text(tables_of(tmp_path, *results, run(50, "gaussian", 0.1), **grid))


def test_curves_that_were_logged_at_other_steps_are_interpolated(tmp_path):
    write_runs(tmp_path, result(0), result(1))
    for number, log in enumerate(["9,10\n19,20", "7,40\n15,80\n23,40"]):
        (tmp_path / f"{number}/metrics.csv").write_text(f"step,val_clip_top1\n{log}\n")
    (row,) = read_tables([tmp_path])[0].rows
    assert mean_curve(row, "val_clip_top1") == {10: (10 + 50) / 2, 20: (20 + 60) / 2}


def test_curves_are_means_over_seeds_at_the_steps_that_all_have(tmp_path):
    write_runs(tmp_path, result(0), result(1), result(1), result(2))
    logs = ["9,10\n19,30\n29,99", "9,20\n9,\n19,40", "9,40\n19,60"]  # seed 1 twice, seed 2 none
    for number, log in enumerate(logs):
        (tmp_path / f"{number}/metrics.csv").write_text(f"step,val_clip_top1\n{log}\n")
    (row,) = read_tables([tmp_path])[0].rows
    assert mean_curve(row, "val_clip_top1") == {10: 20, 20: 40}

    (tmp_path / "0/metrics.csv").write_text("step,val_clip_top1\nx,1\n")
    with pytest.raises(InputError, match=r"metrics\.csv is damaged"):
        mean_curve(row, "val_clip_top1")


def test_a_sweep_in_which_every_job_failed_still_gets_its_files(tmp_path):
    jobs = [(nl, result(0, nl=nl), "Out of memory.") for nl in ("none", "gaussian")]
    text = write_tables(write_sweep(tmp_path, jobs))
    assert "gaussian      0  1 failed" in text
    assert "gaussian: seed 0 failed. Out of memory." in text
    written = {path.name for path in tmp_path.iterdir() if path.is_file()} - {"sweep.json"}
    assert written == {"table.md", "table.csv", "table.tex", "table.png", "cost.png", "curves.png"}
    assert (tmp_path / "figures/cost.pdf").read_bytes().startswith(b"%PDF")
    with Image.open(tmp_path / "curves.png") as picture:
        assert picture.format == "PNG"
