"""From `key=value` overrides to the frozen plan of a run."""
