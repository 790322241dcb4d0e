# X-CLIP's vision tower (MIT), which has seen Kinetics-400, under a head that sees order and speed.
defaults:
  - override /recipe@_global_.recipe: frozen

name: xclip
arch: xclip
pretrained: microsoft/xclip-base-patch32
head: flow
dropout: 0
