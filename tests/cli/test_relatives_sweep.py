import pytest

from blocks import RELATIVES
from nlnet import Predictor
from runs import QUICK, error_of, nlnet, result_of, rows_of, training, write_classes


@pytest.mark.slow
def test_the_relatives_train_are_tabled_and_show_their_weights(tmp_path):
    root, sweep = write_classes(tmp_path / "videos"), tmp_path / "sweep"
    options = ("data=folder", f"data.root={root}", *QUICK, "recipe.epochs=1", "seed=0")
    nlnet("sweep", "relatives", *options, f"run_dir={sweep}")
    assert len(rows_of(sweep / "table.csv")) == 6
    for kind in RELATIVES:
        assert result_of(sweep / kind / "seed0")["model"]["nl"] == kind
    for kind in RELATIVES[1:]:
        attention = Predictor(sweep / kind / "seed0").attention(root / "ant/ant0.mp4")
        assert attention.weights.sum() == pytest.approx(1, abs=1e-5)
    refused = training(root, tmp_path / "run", "model.nl=disentangled", "model.nl_extent=space")
    assert "Its options are: inner_channels, temperature" in error_of(*refused)
