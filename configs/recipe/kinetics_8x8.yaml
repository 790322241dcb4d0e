# The authors' cheaper released recipe: 8 frames, every 8th, with no stride in time in the stem.
defaults:
  - kinetics_32x2
  - _self_

name: kinetics_8x8
frames: 8
stride: 8
geometry: caffe2_8
