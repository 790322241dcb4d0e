# The paper's Kinetics recipe: 32 frames, every 2nd, from ImageNet weights.
name: kinetics_32x2
made_for: c2d_r50
frames: 32
stride: 2
geometry: paper
batch_size: 64
clips_per_device: 8
steps: 400000
lr: 0.01
schedule: step # a tenth at 150k steps, and again at 300k
precise_bn_batches: 200
