# For your own videos on a GPU, from ImageNet weights or from a video checkpoint.
name: finetune
frames: ${backbones_or:null} # the checkpoint's clip, or else 8 frames, every 8th
stride: ${backbones_or:null}
batch_size: 16
clips_per_device: 8
epochs: 20
optimiser: adamw
lr: 0.0001
weight_decay: 0.05
new_lr_factor: 10
warmup: 0.05
precise_bn_batches: 50
