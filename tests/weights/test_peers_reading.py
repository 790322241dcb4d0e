"""Other codebases' files are read without running anything in them."""

import argparse
import gzip
import io
import os
import pickle
import struct
import tarfile
from collections import OrderedDict, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch

from nlnet.errors import InputError
from nlnet.weights.peers.reading import read_peer_file

VALUES = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4) / 7


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class Settings(dict):
    pass


class History(list):
    pass


class Python2Pickler(pickle._Pickler):
    """Python 2 has one kind of string, for names and for bytes."""

    def save_string(self, value):
        data = value if isinstance(value, bytes) else value.encode()
        self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

    dispatch = pickle._Pickler.dispatch | {bytes: save_string, str: save_string}


def test_python_2_pickle(tmp_path):
    buffer = io.BytesIO()
    Python2Pickler(buffer, protocol=2).dump({"blobs": {"w": VALUES, "lr": np.float32(0.1)}})
    (tmp_path / "old.pkl").write_bytes(buffer.getvalue().replace(b"numpy._core", b"numpy.core"))
    weights = read_peer_file(tmp_path / "old.pkl").weights
    np.testing.assert_array_equal(weights["w"], VALUES)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_bare_arrays_in_any_protocol_and_memory_order(protocol, tmp_path):
    arrays = {"c": VALUES, "fortran": np.asfortranarray(VALUES), "big": VALUES.astype(">f8")}
    (tmp_path / "bare.pkl").write_bytes(pickle.dumps(arrays, protocol))
    weights = read_peer_file(tmp_path / "bare.pkl").weights
    for name in arrays:
        np.testing.assert_array_equal(weights[name], VALUES)


@pytest.mark.parametrize("zipped", [True, False])
def test_torch_file_with_training_state_that_torch_refuses(zipped, tmp_path):
    values = torch.from_numpy(VALUES)
    state = torch.nn.BatchNorm1d(2).state_dict() | OrderedDict(
        whole=values,
        view=values[1].T,
        half=values.bfloat16(),
        parameter=torch.nn.Parameter(values),
    )
    training = [
        argparse.Namespace(history=np.ones(3), reduce=np.mean, best=np.float64(1)),
        [Settings(a=1), History([1, 2]), defaultdict(list, a=[1]), deque([1]), {1}, Path("runs")],
        MakesFolder(tmp_path / "ran"),
    ]
    path = tmp_path / "epoch_100.pth"
    contents = {"message_hub": training, "state_dict": state}
    torch.save(contents, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(pickle.UnpicklingError):
        torch.load(path, weights_only=True)

    torch.testing.assert_close(read_peer_file(path).weights, dict(state), rtol=0, atol=0)
    assert not (tmp_path / "ran").exists()


def test_objects_among_the_blobs_are_not_made(tmp_path):
    code = MakesFolder(tmp_path / "ran")
    blobs = {"call": code, "objects": np.array([code], dtype=object)}
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"blobs": blobs}, protocol=2))
    assert read_peer_file(tmp_path / "model.pkl").weights == {"call": None, "objects": None}
    assert not (tmp_path / "ran").exists()


def torch_bytes(contents, zipped):
    buffer = io.BytesIO()
    torch.save(contents, buffer, _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def test_gzipped_files_and_archives(tmp_path):
    stored, path = pickle.dumps({"blobs": {"w": VALUES}}, protocol=2), tmp_path / "C2D.pkl"
    path.write_bytes(gzip.compress(stored))
    np.testing.assert_array_equal(read_peer_file(path).weights["w"], VALUES)

    def pack(*names):
        with tarfile.open(path, "w:gz") as archive:
            for name in names:
                member = tarfile.TarInfo(name)
                member.size = len(stored)
                archive.addfile(member, io.BytesIO(stored))
        return path

    one = pack("zoo/._a.pkl", "zoo/a.pkl")
    np.testing.assert_array_equal(read_peer_file(one).weights["w"], VALUES)
    with pytest.raises(InputError, match=r"C2D\.pkl is an archive of a\.pkl, b\.pkl\. Unpack"):
        read_peer_file(pack("a.pkl", "b.pkl"))


DAMAGED = {
    "cut gzip": gzip.compress(pickle.dumps({"w": VALUES}))[:-20],
    "changed bytes": torch_bytes({"w": torch.ones(99)}, zipped=True).replace(b"\x80?", b"\x81?"),
    "empty": b"",
    "web page": b"<html>403 Forbidden</html>",
    "no names": pickle.dumps([VALUES]),
    "cut pickle": pickle.dumps({"w": VALUES})[:-40],
    "cut zip": torch_bytes({"w": torch.ones(99)}, zipped=True)[:-40],
    "cut old torch": torch_bytes({"w": torch.ones(99)}, zipped=False)[:-40],
    "whole module": torch_bytes(torch.nn.Linear(2, 2), zipped=True),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damaged_file_is_named(damage, tmp_path):
    (tmp_path / "model.pkl").write_bytes(DAMAGED[damage])
    with pytest.raises(InputError, match=r"model\.pkl is damaged.*download the file again"):
        read_peer_file(tmp_path / "model.pkl")
