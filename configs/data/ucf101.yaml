# UCF101, from its official split files.
defaults:
  - override /model: c2d_r18
  - override /recipe: small

name: ucf101
