"""Training a new run on the split of a stored one, which today's groups need not give again."""

from nlnet.data.catalog.choose import list_videos
from nlnet.training.resuming import stored_run, stored_split


def use_split_of(run, monkeypatch):
    split = stored_split(run, stored_run(run))

    def list_as_stored(data, purpose, origin, stored):
        catalog = list_videos(data, purpose, origin, [split])
        assert catalog.is_split_kept
        return catalog

    monkeypatch.setattr("nlnet.training.train.list_videos", list_as_stored)
