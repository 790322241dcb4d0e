# Fine-tunes a ResNet-18 on a few hundred videos in minutes on a CPU.
name: small
frames: ${oc.select:needs.${model.arch}.frames,4}
stride: ${oc.select:needs.${model.arch}.stride,12}
crop: ${oc.select:needs.${model.arch}.crop,192}
short_side: ${oc.select:needs.${model.arch}.short_side,[192,256]}
colour_jitter: ${oc.select:needs.${data.name}.colour_jitter,0.4} # off for your own videos
batch_size: 8
epochs: null # from 6 to 30, by the number of videos
optimiser: adamw
lr: 0.0001
new_lr_factor: 10
weight_decay: 0.05
warmup: 0.1
train_from: res3
test_size: ${oc.select:needs.${model.arch}.test_size,224}
test_clips: 4
test_crops: 1
