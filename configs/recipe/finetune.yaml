# For your own videos on a GPU: trains every layer, from image weights or from a video checkpoint.
# A vision transformer gets uniform clips of whole frames, label smoothing and a tenth of the lr.
name: finetune
frames: ${backbones_or:null} # the checkpoint's clip, or else 8 frames, every 8th
stride: ${backbones_or:null}
sampling: ${backbones_or:null}
whole_frame: ${backbones_or:null}
batch_size: 16
clips_per_device: 8
epochs: 20
optimiser: adamw
lr: ${backbones_or:0.0001}
weight_decay: 0.05
new_lr_factor: ${backbones_or:10}
label_smoothing: ${backbones_or:0}
warmup: 0.05
precise_bn_batches: 50
test_clips: ${backbones_or:10}
