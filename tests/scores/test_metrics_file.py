import pytest

from nlnet.errors import InputError
from nlnet.runs.metrics import read_metrics

TEXT = "step,epoch,batch_loss,lr\r\n0,0,1.5,\r\n1,0,0.25,1e-05\r\n"
ROWS = [
    {"step": 0, "epoch": 0, "batch_loss": 1.5},
    {"step": 1, "epoch": 0, "batch_loss": 0.25, "lr": 1e-5},
]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("1e-05", "1.00E-05"),
        TEXT.replace(",", ";").replace(".", ","),
        TEXT.replace(",", "\t"),
        TEXT.replace("1.5", '"1,5"'),
        TEXT.rstrip(),
        TEXT + ",,,\r\n\r\n",
        TEXT + "2,0,0.1",
        TEXT + "2,0,0.1,1e-",
    ],
)
def test_as_a_spreadsheet_or_a_crash_leaves_it(tmp_path, text):
    (path := tmp_path / "metrics.csv").write_bytes(text.encode())
    assert read_metrics(path) == ROWS


@pytest.mark.parametrize("line", ["mean,,0.9,", ",,0.9,", "2,0,1,1,7", "inf,0,1,1"])
def test_other_rows_are_refused(tmp_path, line):
    (path := tmp_path / "metrics.csv").write_bytes(f"{TEXT}{line}\r\n".encode())
    with pytest.raises(InputError, match="not a table of numbers by step"):
        read_metrics(path)
