# Kinetics-600, from its official CSV files. train.txt and val.txt go first, as in CVDF's copy.
defaults:
  - override /model@_global_.model: c2d_r50
  - override /recipe@_global_.recipe: kinetics_32x2

name: kinetics600
