import logging
import os
import stat
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

from nlnet.data.cache import DiskCache, open_user_cache
from nlnet.data.cache_keys import make_key
from nlnet.errors import InputError
from nlnet.spawning import worker_context

KILOBYTE = torch.zeros(1, 250)  # With its header, three of these fit into 3,500 bytes.


@pytest.fixture
def warnings(tmp_path, capfd):
    """Returns the lines that this process and its workers have logged."""

    def lines():
        spawned = capfd.readouterr().err.splitlines()  # such a worker inherits no handler
        of_cache = [line for line in spawned if line.startswith("The cache")]
        return (tmp_path / "log").read_text().splitlines() + of_cache

    logger, handler = logging.getLogger("nlnet.data.cache"), logging.FileHandler(tmp_path / "log")
    logger.addHandler(handler)
    yield lines
    logger.removeHandler(handler)
    handler.close()


def names_in(cache, names="abcdefg"):
    return "".join(name for name in names if (cache.folder / make_key(name)).exists())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32])
def test_a_tensor_or_any_of_its_rows_come_back_exactly(tmp_path, dtype):
    tensor = (200 * torch.rand(3, 5, 7)).to(dtype).transpose(0, 1)
    assert DiskCache(tmp_path, 10**6).put(make_key("a"), tensor, {"fps": 30000 / 1001})
    cache = DiskCache(tmp_path, 10**6)
    found, metadata = cache.get(make_key("a"))
    torch.testing.assert_close(found, tensor, rtol=0, atol=0)
    assert metadata == {"fps": 30000 / 1001}
    rows = [4, 0, 0, 0, 1, 3, 4]
    assert torch.equal(cache.get(make_key("a"), rows).tensor, tensor[rows])
    assert cache.get(make_key("b")) is None


def test_an_entry_with_any_byte_changed_or_missing_is_absent(tmp_path):
    cache, key = DiskCache(tmp_path, 10**6), make_key("a")
    cache.put(key, torch.arange(6.0).view(2, 3), {"fps": 25})
    sound = (tmp_path / key).read_bytes()
    for place, byte in enumerate(sound):
        for damaged in (sound[:place] + bytes([byte ^ 1]) + sound[place + 1 :], sound[:place]):
            (tmp_path / key).write_bytes(damaged)
            assert cache.get(key) is None
    (tmp_path / make_key("b")).write_bytes(sound)
    assert cache.get(make_key("b")) is None


def test_the_least_recently_used_make_room_but_none_that_this_run_uses(tmp_path, warnings):
    earlier = DiskCache(tmp_path, 3500)
    for time, name in enumerate("abc"):
        earlier.put(make_key(name), KILOBYTE, {})
        os.utime(tmp_path / make_key(name), (time, time))

    cache = DiskCache(tmp_path, 3500, advice="Buy a disk.")
    assert cache.get(make_key("a"))
    assert cache.put(make_key("d"), KILOBYTE, {})
    assert names_in(cache) == "acd"
    assert [cache.put(make_key(name), KILOBYTE, {}) for name in "efg"] == [True, False, False]
    assert names_in(cache) == "ade"
    assert warnings() == [f"The cache in {tmp_path} is full. Buy a disk."]


def test_half_of_the_free_disk_stays_free(tmp_path, monkeypatch):
    def disk_usage(folder):
        return SimpleNamespace(free=5000 - sum(f.stat().st_size for f in folder.iterdir()))

    monkeypatch.setattr("shutil.disk_usage", disk_usage)
    cache = DiskCache(tmp_path, 10**6)
    assert [cache.put(make_key(name), KILOBYTE, {}) for name in "abc"] == [True, True, False]


def test_the_features_of_0_3_0_count_and_go_first_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("NLNET_CACHE_GB", str(3500 / 2**30))
    old = tmp_path / "nlnet/features"
    old.mkdir(parents=True)
    for name in (make_key("old"), "mine.npz"):
        (old / name).write_bytes(bytes(2000))
        os.utime(old / name, (0, 0))
    cache = open_user_cache()
    assert all(cache.put(make_key(name), KILOBYTE, {}) for name in "abc")
    assert os.listdir(old) == ["mine.npz"]


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such modes")
def test_only_the_user_can_read_the_cache(tmp_path):
    cache = DiskCache(tmp_path / "cache", 10**6)
    cache.put(make_key("a"), KILOBYTE, {})
    paths = [cache.folder, *cache.folder.iterdir()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600]


def test_a_file_that_windows_holds_open_is_passed_over(tmp_path, monkeypatch):
    earlier = DiskCache(tmp_path, 3500)
    for time, name in enumerate("abc"):
        earlier.put(make_key(name), KILOBYTE, {})
        os.utime(tmp_path / make_key(name), (time, time))

    def refusing(operation):
        def refuse_a(*paths):
            if str(paths[-1]).endswith(make_key("a")):
                raise PermissionError
            return operation(*paths)

        return refuse_a

    monkeypatch.setattr(os, "unlink", refusing(os.unlink))
    monkeypatch.setattr(os, "replace", refusing(os.replace))
    cache = DiskCache(tmp_path, 3500)
    assert all(cache.put(make_key(name), KILOBYTE, {}) for name in "ad")
    assert names_in(cache) == "acd"
    assert len(os.listdir(tmp_path)) == 3


class Squares(Dataset):
    """Each item is one of ten, and comes from the cache if it is there."""

    def __init__(self, cache):
        self.cache = cache

    def __len__(self):
        return 90

    def __getitem__(self, index):
        number = index // 3 % 10
        entry = self.cache.get(make_key(number))
        if entry is not None:
            return entry.tensor
        square = torch.full((4, 1000), number**2)
        self.cache.put(make_key(number), square, {})
        return square


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("state", "reason"),
    [("roomy", None), ("small", "is full"), ("off", "is switched off"), ("a file", "cannot be")],
)
def test_workers_share_a_cache_and_say_once_what_is_wrong(tmp_path, warnings, state, reason):
    limit = {"small": 100_000, "off": 0}.get(state, 10**7)
    cache = DiskCache(tmp_path / "cache", limit, advice="Buy a disk.")
    if state == "a file":
        cache.folder.touch()
    loader = DataLoader(Squares(cache), num_workers=3, multiprocessing_context=worker_context())
    assert [item.unique().item() for item in loader] == [(n // 3 % 10) ** 2 for n in range(90)]
    if reason is None:
        assert sorted(os.listdir(cache.folder)) == sorted(map(make_key, range(10)))
        assert warnings() == []
    else:
        (line,) = warnings()
        assert reason in line


@pytest.mark.parametrize("given", ["4GB", "-1", "nan"])
def test_a_bad_limit_is_refused(monkeypatch, given):
    monkeypatch.setenv("NLNET_CACHE_GB", given)
    with pytest.raises(InputError, match=f"NLNET_CACHE_GB={given} is not valid"):
        open_user_cache()
