# For the built-in task: each video is one whole clip.
name: builtin
made_for: tiny
frames: 8
stride: 1
crop: 32
short_side: [32, 32]
batch_size: 32
clips_per_device: 32
epochs: 3
optimiser: adamw
lr: 0.003
warmup: 0.1
test_size: 32
test_clips: 1
test_crops: 1
