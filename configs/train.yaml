# Every option of a run. Set one on the command line as key=value, such as recipe.lr=0.001.
#
# A run starts from the values in this file. Its recipe, model and data then change some of them,
# each through a file in the folder of that name, and the command line has the last word.
# Add `--cfg job` to a command to see the outcome.

defaults:
  - _self_
  - needs
  # The data may name the model and the recipe, and the model may name the recipe.
  # Nothing else chooses them, except model=NAME and recipe=NAME on the command line.
  - recipe: small # unless the data or the model names another
  - model: tiny # unless the data names another
  - data: builtin
  - trainer: default # the arguments of Lightning's Trainer: see trainer/default.yaml
  - logger: csv # or tensorboard or wandb

seed: 0 # of the initial weights, the order of videos, the augmentation and dropout
run_dir: null # null: a new folder under runs/. A run that is there already goes on.
after_edit: stop # if the run there used code that has been edited since: stop, keep or retrain
checkpoint_minutes: 10 # the most time between checkpoints; an epoch ends with one, if that is cheap
plugins: [] # modules or .py files with your own blocks, such as [my_lab]: see docs/extending.md
# Lightning callbacks by name, each with a _target_. Their state may hold only tensors and plain
# values. on_train_epoch_start runs again when a run resumes in the middle of an epoch.
callbacks: {}

# The videos, and how they are split: see docs/data.md.
data:
  name: ??? # the reader; each file in data/ sets it

  # Where the videos and their labels are.
  root: null # the folder that holds the videos
  annotations: null # the folder of a data set's official files
  list: null # for data=list: one file, with or without a split column
  train: null # or a list file for each split
  val: null
  test: null
  path_column: null # of a list; null: found by its name
  label_column: null # likewise
  label_separator: null # between several labels in one cell, or none; null: found from the cells
  split_column: null
  start_column: null # of a segment
  end_column: null
  time_unit: null # of start and end: seconds, frames, or days as a spreadsheet has them; null: seconds
  ignore_columns: null # those that are not to be used, or all
  background: null # a name: the time between segments is this class. See docs/events.md.

  # Which videos are trained on, and which are scored.
  split: 1 # the official split of UCF101 or HMDB51
  # The share of training videos that become val when there is none. auto is 0.2, but 0 if there
  # is a test split and nothing is chosen on val. With 0 and no test split, there is no score.
  holdout: 0
  holdout_seed: 0 # apart from `seed`, so that every run of a sweep holds out the same videos
  # What stays on one side of a split: a list's column, folder or none.
  group: null # null: found from what the videos show
  group_pattern: null # or a regular expression that takes the group from each path
  folds: null # cross-validate by group in this many folds; a sweep runs them all
  fold: null # the one to run, from 0
  score_on: null # val, test or train; null: test if there is one
  tuning: false # true sets those videos aside and scores a val from the rest, as --tune does

  # Reading.
  allow_missing: false # true goes on when many videos are missing
  folder_fps: 30 # the frame rate of folders of images
  workers: null # loader processes for each device; null: from the number of cores

# The network: see docs/method.md.
# An option left as null takes the value of the checkpoint in `pretrained`, if that is one of ours.
# Otherwise it takes the first value that its comment names.
model:
  name: ??? # each file in model/ sets it

  # The backbone.
  arch: null # c2d, i3d (3×1×1), i3d_3x3x3, tsm, slow, another of docs/method.md, or your own
  arch_options: {} # the backbone's arguments, such as timm's `network`, `shift` and `class_token`
  depth: null # of a ResNet: 50, or 10, 18, 34 or 101
  width: null # 64, the channels of a ResNet's conv1
  geometry: null # that of recipe.geometry
  frozen_bn: null # that of recipe.frozen_bn
  # The initial weights: timm/NAME, torchvision/NAME, hf:owner/name, a file of weights, or a run.
  pretrained: null # null: random weights

  # The kind of block: none, or the paper's gaussian, embedded_gaussian, dot_product or
  # concatenation. It may also be squeeze_excite, global_context, disentangled, double_attention,
  # the controls no_reach and time_code, or a block of your own. A list gives a kind for each
  # place of nl_at, and nl_options then goes by kind, as in nl_options.global_context.ratio.
  nl: null
  # With nl left as null, setting any nl_ option asks for embedded_gaussian.
  nl_at: null # default_nl_at, another stage, 5, 10, sparse, dense, or a list like [res3.1,res4.3]
  default_nl_at: res4 # the stage of a ResNet for a single block
  nl_extent: null # what a position attends to: spacetime, space or time
  nl_subsample: null # pool the keys and values: before or after φ and g, or none
  nl_scale: null # true multiplies the embedded Gaussian's logits by D^-0.5; or false
  nl_norm: null # after the block's output: batch, frozen or none
  nl_position: null # none, or time, which tells the block the order of frames
  nl_options: {} # the block's other arguments. Your own also gets nl_extent as `extent`, and so on.

  # The classifier.
  head: null # mean, the paper's; motion, which sees order; or flow, which also sees speed
  dropout: null # 0.5

  # Speed and memory. Neither changes what is computed.
  compile: false # run the training steps through torch.compile
  checkpoint_activations: false # keep less for the backward pass, and compute it again there

# How the network is trained and tested: see docs/training.md.
# ${oc.select:needs.….frames,8} means 8, unless needs.yaml has a value for this backbone or data.
recipe:
  name: ??? # each file in recipe/ sets it
  # If the data's default model does not suit the recipe, the run is refused and names this one.
  made_for: c2d_r18 # null: the recipe suits any model

  # The clip. null takes the value of the checkpoint in model.pretrained, or else the one here.
  frames: ${oc.select:needs.${model.arch}.frames,8}
  stride: ${oc.select:needs.${model.arch}.stride,8} # between the frames of a dense clip, or a pair
  # The frame rate at which the stride is counted, so that a clip covers the same time in any video.
  fps: 30 # null counts in each video's own frames. A stride from a checkpoint keeps its rate.
  # uniform takes a frame from each equal part of the video, and pairs takes two, a stride apart.
  sampling: dense
  window: null # with data.background, the seconds that such a clip spans; null: from the events
  whole_frame: null # true first stretches each frame to a square; null: the checkpoint's, or false
  geometry: slowfast # a ResNet's stem, poolings and head, to suit the clip: see docs/paper.md

  # Augmentation. The short side is scaled to a random length in its range, and a square is cut out.
  short_side: ${oc.select:needs.${model.arch}.short_side,[256,320]}
  crop: ${oc.select:needs.${model.arch}.crop,224}
  flip: ${oc.select:needs.${data.name}.flip,true} # mirror half the clips; off for your own videos
  colour_jitter: 0 # the most that saturation, brightness and contrast change, as a share below 1
  transforms: null # more transforms of each clip, each with a _target_
  batch_transforms: null # of each micro-batch with its labels, such as MixUp
  clips_per_video: null # N: each video gives N fixed clips, whose frozen features are cached

  # The loss. Class weights are written as weight: {_target_: torch.tensor, data: [1.0, 4.0]}.
  loss: null # a _target_, whose parameters learn too; null: cross-entropy, binary if multi-label
  label_smoothing: 0 # the share of each target that is spread evenly
  balance_classes: false # sample videos with replacement, so that all classes are equally likely

  # The batch.
  batch_size: 64 # clips in each step, on all devices together
  clips_per_device: 8 # the largest micro-batch; gradients accumulate to fill the batch

  # The length: set one. With both null, it is as many epochs as give enough_steps, from 6 to 30.
  epochs: null
  steps: null
  enough_steps: 500

  # The optimiser.
  optimiser: sgd # or adamw
  lr: 0.01
  new_lr_factor: 1 # multiplies lr for the layers that are not pretrained
  block_lr_factor: 1 # multiplies it for the blocks, on top of new_lr_factor
  momentum: 0.9 # β1 for adamw
  nesterov: true # for sgd
  weight_decay: 1e-4 # never on batch norm
  schedule: cosine # or step
  lr_drops: null # for step: the shares of the run at which lr falls to a tenth; null: [0.375,0.75]
  warmup: 0 # the share of the run over which lr rises from 0

  # Frozen layers and batch norm.
  train_from: conv1 # or a stage, a layer or head: pretrained layers before it get no gradient
  frozen_eval: null # null or true: those layers run as in testing; false: their batch norm adapts
  frozen_bn: false # if true, batch norm keeps its pretrained statistics in every layer
  precise_bn_batches: 0 # measure batch norm's statistics over this many batches after training

  # Testing. A video's score is the mean over its clips and their crops.
  test_size: ${oc.select:needs.${model.arch}.test_size,256} # the short side, and each crop's side
  test_clips: 10 # evenly spaced in time
  test_crops: 3 # or 1
