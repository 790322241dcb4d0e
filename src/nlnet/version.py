"""The one place that states nlnet's version."""

__version__ = "0.4.0"
