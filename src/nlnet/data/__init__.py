"""From annotation files and videos to clips."""
