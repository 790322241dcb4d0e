# V-JEPA 2's large encoder (MIT), which learnt from videos without labels. It is for a GPU.
defaults:
  - override /recipe@_global_.recipe: frozen

name: vjepa2
arch: vjepa2
pretrained: facebook/vjepa2-vitl-fpc64-256
head: motion
