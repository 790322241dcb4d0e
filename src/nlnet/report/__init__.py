"""Result files, tables and plots."""
