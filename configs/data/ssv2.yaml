# @package _global_
# Something-Something v2, from its official JSON files.
defaults:
  - override /model: i3d_r50
  - override /recipe: finetune

data:
  name: ssv2
  folder_fps: 12

recipe:
  flip: false # "left to right" and "right to left" are different classes
