# Recipe values that depend on the backbone (model.arch) or on the kind of data (data.name).
# A recipe looks one up here, and gives the value to use if there is none:
#
#     crop: ${oc.select:needs.${model.arch}.crop,224}
#
# is 112 for model.arch=r3d_18, and 224 for a backbone that is not listed. A value on the command
# line, or a plain value in a recipe of your own, is used as it is.
needs:
  # torchvision's weights learnt from 16 frames at 15 fps, cut to 112 pixels from a side of 128.
  r3d_18:
    frames: 16
    stride: 2
    crop: 112
    short_side: [128, 160]
    test_size: 128
  mc3_18: ${needs.r3d_18}
  r2plus1d_18: ${needs.r3d_18}

  # The clips on which PySlowFast trained these.
  slowfast_r50:
    frames: 32
    stride: 2
    crop: 224
    short_side: [256, 320]
    test_size: 256
  x3d_s:
    frames: 13
    stride: 6
    crop: 160
    short_side: [182, 228]
    test_size: 182
  x3d_m:
    frames: 16
    stride: 5
    crop: 224
    short_side: [256, 320]
    test_size: 256

  # A vision transformer takes the clip of recipe=frozen, and is fine-tuned gently, or it forgets.
  vit: &transformer
    sampling: uniform
    whole_frame: true
    short_side: [224, 256]
    test_size: 224
    test_clips: 4
    lr: 1e-5
    new_lr_factor: 100
    label_smoothing: 0.1
  xclip: # 8 pairs of frames, for the flow head
    <<: *transformer
    sampling: pairs
    stride: 4
    frames: 16
    frozen_frames: 16
    frozen_clips: 1
    frozen_steps: 200
    frozen_lr: 0.0003
  videomae: &tubes # which halve the number of frames
    <<: *transformer
    frames: 16
    frozen_frames: 16
  vjepa2:
    <<: *tubes
    crop: 256
    short_side: [256, 292]
    test_size: 256

  # Your own classes may differ only in direction or colour, which augmentation would erase.
  folder:
    flip: false
    colour_jitter: 0
  list: ${needs.folder}

  # The entry in which recipe=finetune looks up its clip. model=checkpoint changes this.
  clip_from: ${model.arch}
