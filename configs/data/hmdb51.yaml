# HMDB51, from its official split files.
defaults:
  - override /model@_global_.model: c2d_r18
  - override /recipe@_global_.recipe: small

name: hmdb51
