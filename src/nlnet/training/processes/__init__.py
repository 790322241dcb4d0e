"""A run's processes: starting them, and stopping them in order."""
