"""Which code made a run: digests that notice an edit, and git commits."""
