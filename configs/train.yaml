# Every option, with the value that it has unless the chosen model, recipe or data sets another.
defaults:
  - _self_
  - needs
  # Each of these three may choose those above it, and the command line overrules them all.
  - recipe: small # unless the data or the model names another
  - model: tiny # unless the data names another
  - data: builtin
  - trainer: default
  - logger: csv

seed: 0 # of the initial weights, the order of videos, the augmentation and dropout
run_dir: null # null: a new folder under runs/. A run that is there already goes on.
after_edit: stop # if the run there used code that has been edited since: stop, keep or retrain
checkpoint_minutes: 10 # the most time between checkpoints; each epoch ends with one too
plugins: [] # modules or .py files with your own blocks, such as [my_lab]: see docs/extending.md
# Lightning callbacks by name, each with a _target_. Their state may hold only tensors and plain
# values. on_train_epoch_start runs again when a run resumes in the middle of an epoch.
callbacks: {}

model:
  name: ??? # each config of this group sets it
  arch: null # c2d, i3d (3×1×1), i3d_3x3x3, tsm, slow, another of docs/method.md, or your own
  arch_options: {} # the arguments of your backbone; for timm, `network` and `shift`
  depth: null # 10, 18, 34, 50 or 101
  width: null # conv1's channels: 64
  pretrained: null # timm/NAME, torchvision/NAME, hf:owner/name, a file of weights, a run, or null
  default_nl_at: res4 # the stage for a single block
  # Below, null takes the value of the checkpoint in `pretrained`, or else the first one named.
  # nl also takes squeeze_excite, global_context, disentangled, double_attention, or your own block.
  nl: null # none, gaussian, embedded_gaussian, dot_product or concatenation
  # With nl left as null, setting any of these asks for embedded_gaussian.
  nl_at: null # default_nl_at, another stage, 5, 10, sparse, dense, or a list such as [res3.1,res4.3]
  nl_extent: null # spacetime, space or time
  nl_subsample: null # before or after φ and g, or none
  nl_scale: null # true: embedded Gaussian logits × D^-0.5
  nl_norm: null # batch, frozen or none
  nl_position: null # none, or time: the block knows the order of frames
  nl_options: {} # the block's other arguments; your own also gets a given nl_extent as `extent`, etc.
  head: null # mean, the paper's; or motion, which attends to what moves and sees order
  dropout: null # 0.5
  geometry: null # recipe.geometry
  frozen_bn: null # recipe.frozen_bn
  # Neither of these two changes what is computed.
  compile: false # run the training steps through torch.compile
  checkpoint_activations: false # keep less for the backward pass, and compute it again there

recipe:
  name: ??? # each config of this group sets it
  made_for: c2d_r18 # the model to suggest if the data's default is of another kind; null suits any
  # The clip.
  frames: ${oc.select:needs.${model.arch}.frames,8} # null: that of the checkpoint in model.pretrained, or else 8
  stride: ${oc.select:needs.${model.arch}.stride,8} # between its frames, counted at `fps`; null: the checkpoint's with its fps, or else 8
  fps: 30 # a step is never under one frame; null counts the stride in each video's own frames
  sampling: dense # or uniform: a frame from each equal part of the video; null: the checkpoint's
  whole_frame: null # true stretches each frame to a square first; null: the checkpoint's, or false
  geometry: slowfast # the stem, poolings and head that suit the clip: see docs/paper.md
  # Augmentation.
  crop: ${oc.select:needs.${model.arch}.crop,224}
  short_side: ${oc.select:needs.${model.arch}.short_side,[256,320]} # scaled to a random length in this range before cropping
  flip: ${oc.select:needs.${data.name}.flip,true} # off for your own videos
  colour_jitter: 0 # the most that saturation, brightness and contrast change, as a share below 1
  transforms: null # more transforms of each clip, each with a _target_
  batch_transforms: null # of each micro-batch with its labels, such as MixUp
  clips_per_video: null # N: each video gives N fixed clips in turn, whose frozen features are cached
  # Optimisation.
  balance_classes: false # draw videos with replacement, so that all classes are equally likely
  # A loss takes class weights as weight: {_target_: torch.tensor, data: [1.0, 4.0]}.
  loss: null # a _target_, whose parameters learn too; null: cross-entropy, binary for several labels
  label_smoothing: 0 # the share of each target that is spread evenly
  batch_size: 64 # clips a step, on all devices together
  clips_per_device: 8 # the largest micro-batch; gradients accumulate to fill the batch
  # The length. With both null: enough epochs for 500 steps, but at least 6 and at most 30.
  epochs: null
  steps: null
  optimiser: sgd # or adamw
  lr: 0.01
  new_lr_factor: 1 # multiplies lr for the layers that are not pretrained
  momentum: 0.9 # β1 for adamw
  nesterov: true
  weight_decay: 1e-4 # never on batch norm
  schedule: cosine # or step
  lr_drops: null # for step: the shares of the run at which lr falls to a tenth; null: [0.375,0.75]
  warmup: 0 # the share of the run over which lr rises from 0
  train_from: conv1 # or res2 to res5, or head: pretrained layers before it get no gradient
  frozen_eval: null # null or true: those layers run as in testing; false: their batch norm adapts
  frozen_bn: false # if true, batch norm keeps its pretrained statistics in every layer
  precise_bn_batches: 0 # measure batch norm's statistics over this many batches after training
  # Testing.
  test_size: ${oc.select:needs.${model.arch}.test_size,256} # the short side, and the side of each square crop
  test_clips: 10
  test_crops: 3 # or 1

data:
  name: ??? # the reader; each data config sets it
  root: null # the folder that holds the videos
  annotations: null # the folder of a data set's official files
  list: null # for data=list: one file, with or without a split column
  train: null # or a list file for each split
  val: null
  test: null
  path_column: null # of a list; null: found by its name
  label_column: null
  label_separator: null # between several labels in one cell, or none; null: found
  split: 1 # of UCF101 and HMDB51
  holdout: 0 # the share of training videos that become val when there is none
  holdout_seed: 0 # apart from `seed`, so that every run of a sweep holds out the same videos
  group: null # what stays on one side of a split: a list's column, folder or none; null: find it
  group_pattern: null # or a regular expression that takes it from each path
  folds: null # cross-validate by group; a sweep runs every fold
  fold: null # from 0
  score_on: null # val, test or train; null: test if there is one
  allow_missing: false
  folder_fps: 30 # the frame rate of folders of images
  workers: null # loader processes a device; null: from the number of cores
