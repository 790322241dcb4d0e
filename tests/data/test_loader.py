"""Batches on their way from a worker, and workers that fail."""

import os
import signal
import sys
import threading
import time

import pytest
import torch
from torch.utils.data import TensorDataset

from nlnet.data.loader import Loader, explaining_worker_failures
from nlnet.errors import InputError

pytestmark = pytest.mark.slow
forks = pytest.mark.skipif(sys.platform != "linux", reason="the worker must be forked")


def load(collate, **options):
    options = {"multiprocessing_context": "fork"} | options
    with explaining_worker_failures():
        return list(Loader(range(4), collate, num_workers=2, **options))


@forks
def test_tensors_arrive_with_their_values_types_and_layouts():
    pixels = torch.arange(2 * 3 * 5 * 7).view(2, 3, 5, 7)
    sent = {
        "odd number of bytes": pixels.to(torch.uint8)[0, 0].clone(),
        "channels last": pixels.bfloat16().permute(0, 2, 3, 1),
        "part of a storage": pixels.float()[1, :, 2:4],
        "repeated": torch.tensor([True, False]).expand(3, 2),
        "scalar": torch.tensor(0.1, dtype=torch.float64),
        "empty": torch.empty(0, 3),
    }
    batches = load(lambda items: (items, sent))
    assert [items for items, _ in batches] == [[0], [1], [2], [3]]
    for _, got in batches:  # whose workers have ended
        torch.testing.assert_close(got, sent, rtol=0, atol=0, check_stride=True)
        assert all(tensor.untyped_storage().data_ptr() % 64 == 0 for tensor in got.values())
        got["scalar"].zero_()  # which no other batch sees


@forks
def test_a_batch_holds_nothing_open_once_it_is_dropped():
    def open_files():
        return len(os.listdir("/proc/self/fd"))

    loader = Loader(range(40), torch.tensor, num_workers=1, multiprocessing_context="fork")
    counts = [open_files() for _ in loader]
    assert max(counts) - counts[0] < 5


@forks
def test_batches_arrive_without_tensors_and_in_the_way_of_other_systems(monkeypatch):
    assert load(list) == [[0], [1], [2], [3]]

    def as_on_macos(worker):
        sys.platform = "darwin"

    assert torch.cat(load(torch.tensor, worker_init_fn=as_on_macos)).tolist() == [0, 1, 2, 3]


def test_a_spawned_worker_sends_its_batches():
    numbers = TensorDataset(torch.arange(3))
    loader = Loader(numbers, list, num_workers=1, multiprocessing_context="spawn")
    assert [int(number) for [(number,)] in loader] == [0, 1, 2]


def refuse():
    raise InputError("Set this option.\nOr that one.")


@forks
@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r"^A loader worker died \(Killed\)"),
        (lambda: signal.raise_signal(signal.SIGBUS), r"^A loader worker died \(Bus error\)"),
        (lambda: os._exit(3), r"^A loader worker died \(exit status 3\)"),
        (lambda: bytearray(2**60), r"^A loader worker ran out of memory \(MemoryError"),
        (lambda: torch.empty(2**58), r"^A loader worker ran out of memory"),
        (threading.Lock, r"^A loader worker cannot hand over its batch \(TypeError: cannot pickle"),
        (refuse, r"^Set this option.\nOr that one.$"),
    ],
)
def test_a_failure_is_raised_with_its_cause(fail, message):
    with pytest.raises(InputError, match=message) as raised:
        load(lambda items: fail() if items == [1] else torch.tensor(items), timeout=120)
    assert "Traceback" not in str(raised.value)


@forks
def test_a_worker_that_dies_while_the_loader_starts_is_explained():
    def slow_order():
        time.sleep(1)
        yield from range(4)

    with pytest.raises(InputError, match=r"^A loader worker died \(exit status 3\)"):
        load(list, sampler=slow_order(), worker_init_fn=lambda worker: os._exit(3))


@forks
def test_a_bug_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError, match=r"test_loader\.py"):
        load(lambda items: 1 / 0)
