# The paper's long clips. Start from a 32-frame run: model.pretrained=<its checkpoint>.
defaults:
  - kinetics_32x2
  - _self_

name: kinetics_128
frames: 128
stride: 1
batch_size: 16
clips_per_device: 2
lr: 0.0025
frozen_bn: true
precise_bn_batches: 0
