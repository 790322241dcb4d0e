"""Weights from ImageNet, from our checkpoints and from other codebases."""
