import numpy as np
import pytest

from nlnet.errors import InputError
from nlnet.training.callbacks.failures import check_failures


def first_stop(bad_share, seed):
    """How many of 3,000 videos are tried before the run stops, or None."""
    is_bad = np.random.default_rng(seed).permutation(3000) < bad_share * 3000
    for tried in range(8, 3001, 8):
        try:
            check_failures(
                dict.fromkeys(range(is_bad[:tried].sum()), "empty"), tried, 3000, "train"
            )
        except InputError:
            return tried
    return None


@pytest.mark.parametrize("seed", range(10))
def test_a_sample_stops_a_run_early_only_when_the_split_is_bad(seed):
    assert first_stop(0.18, seed) is None
    assert first_stop(0.21, seed) <= 3000
    assert first_stop(0.6, seed) <= 80
