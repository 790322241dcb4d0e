# For your own videos on a GPU: trains every layer, from image weights or from a video checkpoint.
# A vision transformer gets uniform clips of whole frames, label smoothing and a tenth of the lr.
name: finetune
made_for: null # any model
# null is the checkpoint's clip, or else 8 frames, every 8th.
frames: ${oc.select:needs.${needs.clip_from}.frames,null}
stride: ${oc.select:needs.${needs.clip_from}.stride,null}
sampling: ${oc.select:needs.${needs.clip_from}.sampling,null}
whole_frame: ${oc.select:needs.${needs.clip_from}.whole_frame,null}
batch_size: 16
clips_per_device: 8
epochs: 20
optimiser: adamw
lr: ${oc.select:needs.${model.arch}.lr,0.0001}
weight_decay: 0.05
new_lr_factor: ${oc.select:needs.${model.arch}.new_lr_factor,10}
label_smoothing: ${oc.select:needs.${model.arch}.label_smoothing,0}
warmup: 0.05
precise_bn_batches: 50
test_clips: ${oc.select:needs.${model.arch}.test_clips,10}
