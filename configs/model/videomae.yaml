# VideoMAE's encoder: set model.pretrained=hf:owner/name, after reading that model's licence.
defaults:
  - override /recipe@_global_.recipe: frozen

name: videomae
arch: videomae
head: motion
