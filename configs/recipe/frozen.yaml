# Trains only the blocks and the head, on features that the pretrained layers compute once.
name: frozen
made_for: null # any model
# null is the checkpoint's, or else 8.
frames: ${oc.select:needs.${needs.clip_from}.frozen_frames,null}
sampling: ${oc.select:needs.${model.arch}.sampling,uniform}
whole_frame: true
# No random crop: with so few clips it adds more noise than it teaches.
short_side: ["${recipe.crop}", "${recipe.crop}"]
clips_per_video: ${oc.select:needs.${model.arch}.frozen_clips,2}
batch_size: 16
clips_per_device: 16
epochs: null # from 6 to 30, by the number of videos
enough_steps: ${oc.select:needs.${model.arch}.frozen_steps,500}
optimiser: adamw
lr: ${oc.select:needs.${model.arch}.frozen_lr,0.001}
weight_decay: 0.05
warmup: 0.1
label_smoothing: 0.1
train_from: head
test_size: ${recipe.crop}
test_clips: ${oc.select:needs.${model.arch}.frozen_clips,2}
test_crops: 1
