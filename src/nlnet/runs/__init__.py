"""A run's folder, records and identity. Never imports torch."""
