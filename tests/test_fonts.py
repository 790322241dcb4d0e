"""Names in other scripts, in pictures and in printed tables."""

import pytest
from matplotlib.font_manager import FontEntry, fontManager

from nlnet import fonts
from nlnet.console import format_table


@pytest.mark.parametrize("contents", [None, b"no font"])
def test_a_deleted_or_damaged_font_is_passed_over(contents, tmp_path, monkeypatch):
    if contents:
        (tmp_path / "a.ttf").write_bytes(contents)
    first = FontEntry(str(tmp_path / "a.ttf"), "AAA", weight=400)
    monkeypatch.setattr(fontManager, "ttflist", [first, *fontManager.ttflist])
    fonts._family_with.cache_clear()
    labels, style = fonts.legible({"class 0": "a\nb", "class 1": "ℊ", "class 2": "\U0010fffd"})
    assert labels == ["a b", "ℊ", "class 2 (no font)"]
    usual, other = style["family"]  # the second name needs another of matplotlib's own fonts
    assert usual == "DejaVu Sans"
    assert other != "AAA"


def test_tables_align_wide_characters_and_accents():
    table = format_table([["class", "n"], ["跳舞", 1000], ["cafe\u0301", "三"]])
    assert table.splitlines() == ["class      n", "跳舞   1,000", "cafe\u0301      三"]
