# Trains a small network, such as model=tiny, from scratch on small videos: half a minute on one core.
# It was chosen for a C2D with no block. study/README.md says how.
name: scratch
made_for: tiny
frames: 12
sampling: uniform
crop: 32
short_side: [32, 36]
flip: false
colour_jitter: ${oc.select:needs.${data.name}.colour_jitter,0.7} # off for your own videos
label_smoothing: 0.1
batch_size: 16
clips_per_device: 16
steps: 1000
optimiser: adamw
lr: 0.004
weight_decay: 0.05
warmup: 0.1
test_size: 32
test_clips: 1
test_crops: 1
