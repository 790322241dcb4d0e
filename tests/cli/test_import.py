import subprocess
import sys

import pytest
import torch

import nlnet
from nlnet.cli.import_command import main
from nlnet.errors import InputError
from nlnet.weights.checkpoint import read_checkpoint
from nlnet.weights.peers.slowfast_names import RESNET
from nlnet.weights.pretrained import transfer


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    model = nlnet.build_model("i3d", width=2, num_classes=3, nl="embedded_gaussian", nl_at=5)
    path = tmp_path_factory.mktemp("import") / "theirs.pyth"
    torch.save({"model_state": {RESNET.name(k): v for k, v in model.state_dict().items()}}, path)
    return path


def run(*arguments):
    main(["--from", "slowfast", *map(str, arguments)])


def test_import_says_what_it_found(theirs, tmp_path, capsys):
    out = tmp_path / "new" / "ours.ckpt"
    run("--frames", 8, theirs, out)
    printed = capsys.readouterr().out
    assert "i3d ResNet-50" in printed
    assert "blocks: embedded_gaussian" in printed
    assert "nl from the only choice that slowfast published; frames from --frames" in printed
    assert "res3.1, res3.3, res4.1, res4.3, res4.5" in printed
    assert "8 frames, stride 8 at 30 fps" in printed
    assert f"model.pretrained={out}" in printed.replace("'", "")
    assert nlnet.load_model(out).class_names == ["0", "1", "2"]
    origin = read_checkpoint(out).origin
    assert (origin["imported_from"], origin["file"]) == ("slowfast", "theirs.pyth")
    assert not {"options", "held_out"} & set(origin)


def test_result_starts_a_run_on_other_classes(theirs, tmp_path):
    run(theirs, tmp_path / "ours.ckpt")
    checkpoint = read_checkpoint(tmp_path / "ours.ckpt")
    model = nlnet.build_model(**vars(checkpoint.spec) | {"num_classes": 2})
    assert transfer(checkpoint, model, ["cat", "dog"]) == ("head.",)
    assert torch.equal(model.conv1.weight, checkpoint.state_dict["conv1.weight"])


def test_class_names_keep_the_files_order(theirs, tmp_path):
    (tmp_path / "names.txt").write_bytes(
        "\ufeffzumba\r\n\r\nair drumming \r\ncafé\r\n\r\n".encode()
    )
    run("--classes", tmp_path / "names.txt", theirs, tmp_path / "ours.ckpt")
    assert nlnet.load_model(tmp_path / "ours.ckpt").class_names == ["zumba", "air drumming", "café"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (b"a\nb\n", "has 2 names, but .* has 3 classes"),
        (b"", "has 0 names"),
        (b"a\nb\na\n", "repeats 'a'"),
        (b"a\nb\ncaf\xe9\n", "line 3: this is not UTF-8"),
        (None, "cannot be read"),
    ],
)
def test_bad_class_file_leaves_no_output(names, message, theirs, tmp_path):
    if names is not None:
        (tmp_path / "names.txt").write_bytes(names)
    with pytest.raises(InputError, match=rf"names\.txt.*{message}"):
        run("--classes", tmp_path / "names.txt", theirs, tmp_path / "ours.ckpt")
    assert not (tmp_path / "ours.ckpt").exists()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("kept.ckpt", "already exists"),
        (".", "is a folder"),
        ("kept.ckpt/ours.ckpt", "cannot be written"),
        ("ours.safetensors", "End its name in .ckpt"),
    ],
)
def test_bad_output_path_changes_nothing(out, message, theirs, tmp_path):
    (tmp_path / "kept.ckpt").write_text("kept")
    with pytest.raises(InputError, match=message):
        run(theirs, tmp_path / out)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept.ckpt": "kept"}


def test_our_own_checkpoint_needs_no_import(theirs, tmp_path):
    run(theirs, tmp_path / "ours.ckpt")
    with pytest.raises(InputError, match="already an nlnet checkpoint"):
        run(tmp_path / "ours.ckpt", tmp_path / "again.ckpt")


def test_missing_file_fails_before_torch_loads(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from nlnet.cli.main import main; main()"
    command = [sys.executable, "-c", code, "import", "--from", "caffe2", "absent.pkl", "ours.ckpt"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: absent.pkl: no such file.")


def test_help_has_an_example(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    assert "nlnet import --from caffe2 --frames 32" in capsys.readouterr().out
