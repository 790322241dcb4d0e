# Kinetics-400, from its official CSV files. Videos are named <id>_<start>_<end>, or <id>.
defaults:
  - override /model@_global_.model: c2d_r50
  - override /recipe@_global_.recipe: kinetics_32x2

name: kinetics400
