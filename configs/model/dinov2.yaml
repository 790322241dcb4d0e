# DINOv2's small vision transformer (Apache 2.0) on each frame, under a head that follows motion.
defaults:
  - override /recipe@_global_.recipe: frozen

name: dinov2
arch: vit
pretrained: timm/vit_small_patch14_dinov2.lvd142m
head: motion
