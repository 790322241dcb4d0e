"""Exact fast forms of `nn/equations.py`. A first reading can skip this folder."""
