# Charades, from its official CSV files. A video has several labels.
defaults:
  - override /model@_global_.model: i3d_r101
  - override /recipe@_global_.recipe: charades

name: charades
folder_fps: 24 # of the official frame images
