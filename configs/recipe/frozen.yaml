# Trains only the blocks and the head, on features that the pretrained layers compute once.
name: frozen
sampling: uniform
short_side: ${backbones_or:[224,256]}
clips_per_video: 2
batch_size: 16
clips_per_device: 16
epochs: null # from 6 to 30, by the number of videos
optimiser: adamw
lr: 0.001
weight_decay: 0.05
warmup: 0.1
label_smoothing: 0.1
train_from: head
test_size: ${backbones_or:224}
test_clips: 2
test_crops: 1
