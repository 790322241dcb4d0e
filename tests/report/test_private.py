import pytest

from nlnet.report.private import without_folders


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ann/My Videos/a b.mp4#t=1,2", "…/a b.mp4#t=1,2"),
        (r"C:\Users\Ann Lee\videos\a.mp4", "…/a.mp4"),
        (r"\\server\share\a.mp4", "…/a.mp4"),
        (
            "pretrained=/home/ann/a.ckpt network=timm/resnet",
            "pretrained=…/a.ckpt network=timm/resnet",
        ),
        ("Cannot read /home/ann/a.mp4 or '/home/ann/b.mp4'.", "Cannot read …/a.mp4 or '…/b.mp4'."),
        ("run/ann/a.mp4", None),
        ("12 / 14 / 15 videos at 3 clips/s, from hf:owner/name or https://a.org/b/c", None),
    ],
)
def test_only_absolute_paths_lose_their_folders(text, expected):
    assert without_folders([text]) == [expected or text]


def test_paths_keep_the_folders_that_tell_them_apart():
    paths = ["/home/ann/a/checkpoints/last.ckpt", "/home/ann/b/checkpoints/last.ckpt"]
    assert without_folders(paths) == ["…/a/checkpoints/last.ckpt", "…/b/checkpoints/last.ckpt"]
    assert len(set(without_folders(["/a/b.mp4", "…/b.mp4", "…/a/b.mp4"]))) == 3
