# X3D-S. Its weights are random, unless model.pretrained names a file from `nlnet import`.
defaults:
  - override /recipe@_global_.recipe: finetune

name: x3d_s
arch: x3d_s
