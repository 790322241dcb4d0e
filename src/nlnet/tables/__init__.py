"""From the result files of many runs to tables and plots."""
