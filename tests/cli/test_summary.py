from runs import nlnet


def test_summary_shows_stages_blocks_and_totals_without_data(capsys):
    nlnet("summary", "data=kinetics400", "model=i3d_r50", "model.nl=dot_product", "model.nl_at=5")
    printed = capsys.readouterr().out
    rows = [line.split() for line in printed.splitlines()]
    assert "after res3.1, res3.3, res4.1, res4.3, res4.5" in printed
    assert ["res2.0", "to", "res2.2", "256×8×56×56"] in [row[:4] for row in rows]
    assert ["non_local.res4_3", "1024×4×14×14"] in [row[:2] for row in rows]
    assert rows[-1][:2] == ["total", "35,401,936"]


def test_summary_counts_the_classes_of_given_videos(videos, capsys):
    nlnet("summary", "data=folder", f"data.root={videos}", "model=c2d_r18")
    assert ["head", "3", "1,539"] in [
        row.split()[:3] for row in capsys.readouterr().out.split("\n")
    ]
