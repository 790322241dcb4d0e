"""Sweeps: the jobs of an ablation, and the machines that run them."""
