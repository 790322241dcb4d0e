"""The Lightning callbacks of every run."""
