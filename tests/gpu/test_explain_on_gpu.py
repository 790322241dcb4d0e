"""`nlnet explain` gives on a GPU what it gives on the CPU. Without a GPU, it runs on a fake one."""

from functools import partial

import pytest

from fake_gpu import needs_cuda_build, on_gpu
from runs import nlnet, rows_of, train, write_classes

pytestmark = [needs_cuda_build, pytest.mark.slow]


def test_explain(tmp_path):
    blocks = "model.nl=embedded_gaussian", "model.nl_at=res2", "model.nl_position=time"
    train(write_classes(tmp_path / "videos"), run := tmp_path / "run", *blocks)
    explain = partial(nlnet, "explain", run, "data.workers=0", "--out")
    explain(tmp_path / "cpu.png", "--device", "cpu")
    on_gpu(partial(explain, tmp_path / "gpu.png", "--device", "cuda"))
    found, expected = (
        [float(row[key] or 0) for row in rows_of(table) for key in ("loss", "share", "entropy")]
        for table in (tmp_path / "gpu.csv", tmp_path / "cpu.csv")
    )
    assert found == pytest.approx(expected, abs=1e-2)
