# Fine-tunes a ResNet-18 on a few hundred videos in minutes on a CPU.
name: small
frames: 4
stride: 12
crop: 192
short_side: [192, 256]
colour_jitter: ${unless_own_data:0.4,0} # off for data=folder and data=list, where colour may matter
batch_size: 8
epochs: null # from 6 to 30, by the number of videos
optimiser: adamw
lr: 0.0001
new_lr_factor: 10
weight_decay: 0.05
warmup: 0.1
train_from: res3
test_size: 224
test_clips: 4
test_crops: 1
