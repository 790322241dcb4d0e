# Fine-tunes a ResNet-18 on a few hundred videos in minutes on a CPU.
name: small
frames: ${backbones_or:4}
stride: ${backbones_or:12}
crop: ${backbones_or:192}
short_side: ${backbones_or:[192,256]}
colour_jitter: ${unless_own_data:0.4,0} # off for data=folder and data=list, where colour may matter
batch_size: 8
epochs: null # from 6 to 30, by the number of videos
optimiser: adamw
lr: 0.0001
new_lr_factor: 10
weight_decay: 0.05
warmup: 0.1
train_from: res3
test_size: ${backbones_or:224}
test_clips: 4
test_crops: 1
