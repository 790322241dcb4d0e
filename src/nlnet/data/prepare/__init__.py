"""`nlnet prepare`: a copy of a data set that is quick to train from. See docs/data.md."""
