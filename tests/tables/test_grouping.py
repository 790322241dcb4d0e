import re

import numpy as np
import pytest

from nlnet.errors import InputError
from nlnet.tables.cells import record, status
from nlnet.tables.files import read_tables
from nlnet.tables.notes import notes
from results import account, cells, evaluation, predicted, result, tables_of, write, write_sweep

E = "embedded_gaussian"


def names(table):
    return [row.name for row in table.rows]


def baselines(table):
    return {row.name: row.baseline and row.baseline.name for row in table.rows}


def network(arch, depth, nl="none", nl_at="res4", **more):
    pretrained = f"timm/resnet{depth}.tv_in1k"
    built = {"model__arch": arch, "model__depth": depth, "model__nl_at": nl_at}
    return result(nl=nl, options__model__pretrained=pretrained, **built, **more)


def test_the_statistics_agree_with_numpy(tmp_path):
    plain, blocks = np.random.default_rng(0).uniform(60, 80, (2, 5))
    results = [result(seed, plain[seed]) for seed in range(5)]
    results += [result(seed, blocks[seed], E) for seed in (4, 2, 0, 1)]  # in another order
    (table,) = tables_of(tmp_path, *results)
    seeds = [0, 1, 2, 4]
    found = record(table.rows[1], table)
    assert found["top1"] == pytest.approx(blocks[seeds].mean())
    assert found["top1_sd"] == pytest.approx(blocks[seeds].std(ddof=1))
    assert found["difference"] == pytest.approx((blocks - plain)[seeds].mean())
    assert cells(table)["Δ"][1] == f"{(blocks - plain)[seeds].mean():+.1f} (4 pairs)"


def test_one_seed_has_no_spread_and_unshared_seeds_no_difference(tmp_path):
    results = result(0, 50), result(0, 52, "gaussian"), result(1, 99, E)
    (table,) = tables_of(tmp_path, *results)
    assert (cells(table)["top-1"], cells(table)["Δ"]) == (
        ["50.0", "52.0", "99.0"],
        ["", "+2.0", ""],
    )
    assert "nl=embedded_gaussian: no Δ" in notes(table, [table])[0]


def test_runs_with_and_without_native_positions_are_not_averaged(tmp_path):
    (table,) = tables_of(tmp_path, result(0), result(1, model__native_positions=True), result(2))
    assert [len(row.finished) for row in table.rows] == [2, 1]
    assert names(table)[1].endswith("(native positions: true)")


def test_a_repeated_seed_counts_once(tmp_path):
    (table,) = tables_of(tmp_path, result(0, 40), result(0, 42), result(1, 51))
    assert table.rows[0].summary("top1")[:2] == (2, 46)
    assert "seed 0 has 2 runs (40.0, 42.0), which count as one." in notes(table, [table])[0]


@pytest.mark.parametrize(
    ("nl", "change"),
    [
        ("none", {"options__model__nl": None}),
        ("none", {"model__nl_at": "res5", "model__nl_extent": "time"}),
        ("gaussian", {"model__nl_at": ["res3.0"], "model__nl_scale": False}),
        (E, {"options__recipe__name": "renamed", "options__model__name": "renamed"}),
        (E, {"options__data__workers": 7, "options__run_dir": "/elsewhere"}),
        (E, {"options__data__score_on": "test"}),
        (E, {"data_digests": {"test": "a"}, "device": "cpu"}),
    ],
)
def test_the_same_experiment_is_one_row(tmp_path, nl, change):
    (table,) = tables_of(tmp_path, result(0, nl=nl), result(1, nl=nl, **change))
    assert [len(row.finished) for row in table.rows] == [2]


@pytest.mark.parametrize(
    "change",
    [
        {"options__recipe__not_invented_yet": 1},
        {"options__trainer__precision": "bf16-mixed"},
        {"options__trainer__limit_train_batches": 2},
        {"options__trainer__sync_batchnorm": True},
        {"options__model__pretrained": "/weights.pt"},
        {"model__nl_scale": False},
        {"model__dropout": 0.5},
        {"training__steps": 20},
        {"training__clips_per_pass": 4},
        {"protocol__mean": [0.45, 0.45, 0.45]},
    ],
    ids=str,
)
def test_another_recipe_or_network_is_another_row_without_a_baseline(tmp_path, change):
    (table,) = tables_of(tmp_path, result(0, nl=E), result(1, nl=E, **change))
    assert len(set(names(table))) == 2
    if "model__nl_scale" not in change:
        (table,) = tables_of(tmp_path, result(0), result(0, nl=E, **change))
        assert not table.baselines
        assert re.search("no Δ, because “.*” also differs in", notes(table, [table])[0])


@pytest.mark.parametrize(
    "change",
    [
        {"options__data__root": "/other"},
        {"options__data__holdout_seed": 1},
        {"protocol__split": "val"},
        {"protocol__test_clips": 10},
        {"protocol__fps": None},
        {"protocol__sampling": "uniform"},
        {"data_digests": {"train": "a", "test": "other"}},
        {"data_digests": {"train": "other", "test": "b"}},
        {"class_names": ["cat", "dog"]},
        {"training__videos": 100},
        {"videos_scored": 500},
    ],
    ids=str,
)
def test_other_data_or_another_protocol_is_another_table_that_says_why(tmp_path, change):
    digests = {"data_digests": {"train": "a", "test": "b"}}
    tables = tables_of(tmp_path, result(0, **digests), result(1, **digests | change))
    first, second = ([n for n in notes(t, tables) if "other tables differ" in n] for t in tables)
    assert (len(first), len(second)) == (1, 1)
    assert first != second


def test_a_run_without_digests_does_not_choose_between_two_sets_of_videos(tmp_path):
    results = [result(0), *(result(n, data_digests={"test": str(n)}) for n in (1, 2))]
    assert len(tables_of(tmp_path, *results)) == 3


def test_partial_runs_are_marked_and_meet_only_if_they_scored_the_same_videos(tmp_path):
    for seed, video in enumerate([0, 0, 1]):
        counts = {"videos_expected": 512, "videos_listed": 512}
        write(tmp_path / str(seed), predicted("a", "a", seed, first=video, **counts))
    first, second = read_tables([tmp_path])
    assert (list(first.rows[0].finished), status(first.rows[0], first)) == ([0, 1], "partial")
    assert "Only 1 of 512 videos were scored." in notes(second, [first, second])


def test_a_table_says_if_a_recording_was_not_scored_whole(tmp_path):
    (table,) = tables_of(tmp_path, result(0, recordings_scored=3, recordings_listed=4))
    assert "Only 3 of 4 recordings were scored whole." in notes(table, [table])


def test_runs_without_digests_are_told_apart_by_the_videos_that_they_scored(tmp_path):
    assert len(tables_of(tmp_path, predicted("ab", "ab"), predicted("ab", "ab", 1, first=1))) == 2


def test_a_run_that_stored_no_digest_of_contents_joins_one_that_did(tmp_path):
    digests = [{"test": "a"}, {"test": "a", "test contents": "b"}]
    results = [result(seed, data_digests=each) for seed, each in enumerate(digests)]
    (table,) = tables_of(tmp_path, *results)
    assert list(table.rows[0].finished) == [0, 1]
    replaced = result(2, data_digests={"test": "a", "test contents": "c"})
    assert len(tables_of(tmp_path, *results, replaced)) == 3


def test_a_row_with_its_own_learning_rate_keeps_its_difference_and_shows_the_rate(tmp_path):
    fast = result(top1=53.0, nl=E, options__recipe__lr=0.1)
    write_sweep(tmp_path, [("plain", result(), "finished"), ("NL", fast, "finished")])
    (table,) = read_tables([tmp_path])
    assert (cells(table)["lr"], cells(table)["Δ"]) == (["0.003", "0.1"], ["", "+3.0"])
    assert "NL: its Δ includes the effect of another recipe.lr." in notes(table, [table])[0]


def test_the_metrics_suit_the_data(tmp_path):
    many = result(class_names=list("abcdefghijklmnopqrst"))
    several_labels = result(top1=None, video_top5=None, video_map=30.0, class_names=["a"])
    unlabelled = result(top1=None, video_top5=None, class_names=["b"])
    tables = tables_of(
        tmp_path, result(class_names=list("abcdefghij")), many, several_labels, unlabelled
    )
    shown = [{"top-1", "top-5", "mAP"} & set(cells(table)) for table in tables]
    assert shown == [{"top-1"}, {"top-1", "top-5"}, {"mAP"}, set()]
    assert cells(tables[3])["status"] == ["no labels"]


def test_each_backbone_and_recipe_has_its_own_baseline(tmp_path):
    (table,) = tables_of(
        tmp_path,
        network("c2d", 50, E, 5),
        network("c2d", 50),
        network("c2d", 101),
        network("c2d", 101, E, 10),
        network("i3d_3x3x3", 101),
        network("i3d", 101),
        network("i3d", 101, E, 5),
        network("c2d", 50, options__recipe__lr=0.1),
        network("c2d", 50, E, 5, options__recipe__lr=0.1),
    )
    # Each row comes after its baseline.
    assert [row.runs[0].folder.name for row in table.rows] == list("102345678")
    against = [row.baseline and table.rows.index(row.baseline) for row in table.rows]
    assert against == [None, 0, None, 2, 2, 2, 5, None, 7]
    assert cells(table)["against"][1] == "arch=c2d depth=50 nl=none recipe.lr=0.003"


def test_the_baseline_can_be_chosen_by_name_or_folder(tmp_path):
    results = result(), result(nl="gaussian")
    for given in ("nl=gaussian", str(tmp_path / "1")):
        (table,) = tables_of(tmp_path, *results, baseline=given)
        assert baselines(table) == {"nl=none": "nl=gaussian", "nl=gaussian": None}
    for given in ("gauss", str(tmp_path)):
        with pytest.raises(InputError, match="one of: nl=none; nl=gaussian"):
            read_tables([tmp_path], given)


def test_a_sweeps_names_are_extended_or_dropped_where_they_would_hide_a_difference(tmp_path):
    fast = result(nl=E, options__recipe__lr=0.1)
    write_sweep(tmp_path / "a", [("NL", result(nl=E), "finished"), ("NL", fast, "missing")])
    assert names(read_tables([tmp_path])[0]) == ["NL recipe.lr=0.003", "NL recipe.lr=0.1"]
    decayed = result(nl=E, options__recipe__weight_decay=0.5)
    grown = [("plain", result(), "finished"), ("NL", decayed, "finished")]
    (table,) = read_tables([write_sweep(tmp_path / "c", grown)])
    assert names(table) == ["plain", "NL"]
    assert (
        "NL: no Δ, because “plain” also differs in recipe.weight_decay." in notes(table, [table])[0]
    )
    write_sweep(tmp_path / "b/1", [("plain", result(), "finished")])
    write_sweep(tmp_path / "b/2", [("NL", fast, "finished")])
    assert names(read_tables([tmp_path / "b"])[0]) == [
        "nl=none recipe.lr=0.003",
        "nl=embedded_gaussian recipe.lr=0.1",
    ]


def test_a_sweep_over_depths_and_numbers_of_blocks_shows_both(tmp_path):
    jobs = [
        (row, network("c2d", depth, E, at), "finished")
        for depth in (50, 101)
        for row, at in (("one", "res4"), ("many", 10))
    ]
    shown = cells(read_tables([write_sweep(tmp_path, jobs)])[0])
    starts = [name.partition(" nl_at=")[0] for name in shown["model"]]
    assert starts == ["one depth=50", "many depth=50", "one depth=101", "many depth=101"]
    assert shown["blocks"] == ["1", "10", "1", "10"]


def mine(seed=0, arch=None, ratio=16, code="a", **more):
    """A run with a user's block, or with no block if `ratio` is None."""
    if ratio:
        more |= {f"model__nl_{key}": None for key in ("extent", "subsample", "scale", "norm")}
        more |= {"model__nl_options": {"ratio": ratio}, "code": {"model.nl": code}}
    if arch:
        more |= {"model__arch": "my_net", "model__arch_options": arch, "model__nl_at": "b"}
        more |= {"model__channels": {"a": 4, "b": 8}}
    return result(seed, nl="mine" if ratio else "none", **more)


def test_a_users_block_is_named_by_its_options_or_else_its_code(tmp_path):
    blocks = mine(0), mine(1), mine(ratio=8), mine(ratio=8, code="b"), mine(ratio=4)
    (table,) = tables_of(tmp_path, result(), result(nl=E), *blocks)
    assert list(baselines(table).items())[1:] == [
        ("nl=embedded_gaussian", "nl=none"),
        ("nl=mine nl_options.ratio=16", "nl=none"),
        ("nl=mine nl_options.ratio=8 (code of model.nl: a)", "nl=none"),
        ("nl=mine nl_options.ratio=8 (code of model.nl: b)", "nl=none"),
        ("nl=mine nl_options.ratio=4", "nl=none"),
    ]


def test_a_users_backbone_is_its_own_baseline(tmp_path):
    own = mine(arch={"wide": 2}, ratio=None), mine(arch={"wide": 2})
    (table,) = tables_of(tmp_path, *own, result(), mine())
    assert baselines(table) == {
        "arch=my_net nl=none": None,
        "arch=my_net nl=mine nl_at=b": "arch=my_net nl=none",
        "arch=c2d nl=none": None,
        "arch=c2d nl=mine nl_at=res3": "arch=c2d nl=none",
    }


def test_callbacks_losses_and_transforms_are_named_and_seeds_may_stop_early(tmp_path):
    early = {"options__callbacks": {"stop": {"_target_": "pl.EarlyStopping", "patience": 2}}}
    loss = {"options__recipe__loss": {"_target_": "my.Focal"}, "code": {"recipe.loss": "a"}}
    mix = {"options__recipe__batch_transforms": [{"_target_": "v2.MixUp", "alpha": 0.2}]}
    results = [
        result(seed, nl=nl, training__steps=10 + seed + len(nl), **early, **more)
        for nl, more in (("none", {}), (E, {}), ("none", loss), ("none", loss | mix))
        for seed in (0, 1)
    ]
    (table,) = tables_of(tmp_path, *results)
    assert baselines(table) == {
        "nl=none": None,
        "nl=embedded_gaussian": "nl=none",
        "nl=none recipe.loss=Focal()": None,
        "nl=none recipe.loss=Focal() recipe.batch_transforms=[MixUp(alpha=0.2)]": None,
    }


def test_runs_that_found_other_checkpoints_at_one_path_are_not_averaged(tmp_path):
    starts = [result(), result(), result(options__recipe__lr=0.1)]
    results = [
        result(seed, options__model__pretrained="/run", start=account(start))
        for seed, start in enumerate(starts)
    ]
    (table,) = tables_of(tmp_path, *results)
    assert [list(row.finished) for row in table.rows] == [[0, 1], [2]]


def test_fine_tuning_keeps_apart_starts_that_came_from_other_weights(tmp_path):
    starts = [account(result()) | {"code": {"weights file": weights}} for weights in "aab"]
    results = [
        result(seed, options__model__pretrained="/run", start=start)
        for seed, start in enumerate(starts)
    ]
    (table,) = tables_of(tmp_path, *results)
    assert [list(row.finished) for row in table.rows] == [[0, 1], [2]]


def test_seeds_that_fine_tune_their_own_earlier_jobs_share_a_row(tmp_path):
    variants = [(nl, seed) for nl in ("none", E) for seed in (0, 1)]
    jobs = [(nl, result(seed, nl=nl), "finished") for nl, seed in variants]
    long = {"protocol__frames": 32, "options__recipe__frames": 32}
    for number, (nl, seed) in enumerate(variants):
        start = {"options__model__pretrained": str(tmp_path / f"job{number}")}
        jobs.append((nl, result(seed, nl=nl, **long, **start), "finished", f"job{number}"))
    start = {"options__model__pretrained": str(tmp_path / "job2")}
    jobs.append((E, result(2, nl=E, **long, **start), "missing", "job2"))
    _, table = read_tables([write_sweep(tmp_path, jobs)])
    assert [len(row.finished) for row in table.rows] == [2, 2]
    assert table.rows[1].difference("top1").seeds == 2
    assert [run.seed for run in table.rows[1].pending] == [2]


def test_evaluations_are_grouped_by_how_their_checkpoints_were_trained(tmp_path):
    trained = [result(seed, nl=nl) for nl in ("none", E) for seed in (0, 1)]
    trained.append(result(2, nl=E, options__recipe__lr=0.1))
    scored = []
    for number, contents in enumerate(trained):
        folder = write(tmp_path / f"trained/{number}", contents)
        scored.append(evaluation(contents, folder / "checkpoints/last.ckpt"))
    (table,) = tables_of(tmp_path / "scored", *scored)
    assert [len(row.finished) for row in table.rows] == [2, 2, 1]
    assert list(baselines(table).values()) == [None, *["nl=none recipe.lr=0.003"] * 2]

    # A run's own score is not averaged with that of its evaluation.
    assert len(read_tables([tmp_path])[0].rows) == 6
    # Another run in the checkpoint's folder changes nothing.
    write(tmp_path / "trained/1", result(7, options__recipe__lr=0.5))
    assert names(read_tables([tmp_path / "scored"])[0]) == names(table)


def test_an_evaluation_that_recorded_no_training_is_named_by_its_checkpoint(tmp_path):
    run = write(tmp_path / "run", result())
    scored = [evaluation(result(), run / name, recorded=False) for name in ("a.ckpt", "b.ckpt")]
    (table,) = tables_of(tmp_path / "scored", *scored)
    assert names(table) == [f"checkpoint={run / name}.ckpt" for name in "ab"]


def test_imported_checkpoints_have_no_seed_and_can_be_compared(tmp_path):
    scored = [
        evaluation(result(None, top1, nl), f"/{nl}.ckpt", recorded=False)
        for top1, nl in ((70, "none"), (73, E))
    ]
    (table,) = tables_of(tmp_path, *scored, baseline=str(tmp_path / "0"))
    assert cells(table)["Δ"] == ["", "+3.0"]


def test_runs_from_other_weights_at_the_same_path_are_neither_averaged_nor_paired(tmp_path):
    def run(seed, weights, nl="none"):
        code = {"weights file": weights}
        return result(seed, nl=nl, options__model__pretrained="/w.pt", code=code)

    (table,) = tables_of(tmp_path, run(0, "a"), run(1, "b"), run(0, "b", "gaussian"))
    assert [(row.name, list(row.finished)) for row in table.rows] == [
        ("nl=none (starting weights: a)", [0]),
        ("nl=none (starting weights: b)", [1]),
        ("nl=gaussian", [0]),
    ]
    assert table.rows[2].differences("top1") == {}
