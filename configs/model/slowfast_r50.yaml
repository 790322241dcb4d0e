# SlowFast 8×8. Its weights are random, unless model.pretrained names a file from `nlnet import`.
defaults:
  - override /recipe@_global_.recipe: finetune

name: slowfast_r50
arch: slowfast_r50
