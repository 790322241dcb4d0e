# The paper's Kinetics recipe: 32 frames, every 2nd, from ImageNet weights.
name: kinetics_32x2
frames: 32
stride: 2
geometry: paper
batch_size: 64
clips_per_device: 8
steps: 400000
lr: 0.01
schedule: step
lr_drops: [0.375, 0.75] # at 150k and 300k steps
precise_bn_batches: 200
