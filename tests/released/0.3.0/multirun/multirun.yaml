hydra:
  run:
    dir: .
  sweep:
    dir: ${sweep_folder:${run_dir}}
    subdir: ${hydra.job.num}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: MULTIRUN
  searchpath: []
  callbacks:
    check:
      _target_: nlnet.sweep.multirun.CheckSweep
  output_subdir: null
  overrides:
    hydra:
    - hydra.mode=MULTIRUN
    task:
    - ++seed=0
    - ++model.nl=none,gaussian
    - data=folder
    - ++data.root=/data/videos
    - ++data.holdout=0.4
    - model=tiny
    - ++model.width=2
    - recipe=builtin
    - ++recipe.frames=4
    - ++recipe.batch_size=4
    - ++recipe.epochs=3
    - ++recipe.optimiser=sgd
    - ++recipe.lr=0.05
    - ++data.workers=0
    - ++trainer.accelerator=cpu
    - ++trainer.precision=32-true
    - ++trainer.log_every_n_steps=1
    - ++run_dir=/data/multirun
  job:
    name: multirun
    chdir: null
    override_dirname: ++data.holdout=0.4,++data.root=/data/videos,++data.workers=0,++model.nl=none,gaussian,++model.width=2,++recipe.batch_size=4,++recipe.epochs=3,++recipe.frames=4,++recipe.lr=0.05,++recipe.optimiser=sgd,++run_dir=/data/multirun,++seed=0,++trainer.accelerator=cpu,++trainer.log_every_n_steps=1,++trainer.precision=32-true,data=folder,model=tiny,recipe=builtin
    id: ???
    num: ???
    config_name: train
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /data
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: nlnet.configs
      schema: pkg
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      logger: csv
      trainer: default
      data: folder
      recipe: builtin
      model: tiny
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: none
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
seed: 0
run_dir: /data/multirun
checkpoint_minutes: 10
plugins: []
callbacks: {}
model:
  name: tiny
  arch: c2d
  arch_options: {}
  depth: 10
  width: 2
  pretrained: null
  default_nl_at: res3
  nl: null
  nl_at: null
  nl_extent: null
  nl_subsample: null
  nl_scale: null
  nl_norm: null
  nl_position: null
  nl_options: {}
  head: null
  dropout: 0
  geometry: null
  frozen_bn: null
  compile: false
  checkpoint_activations: false
recipe:
  name: builtin
  frames: 4
  stride: 1
  fps: 30
  sampling: dense
  whole_frame: null
  geometry: slowfast
  crop: 32
  short_side:
  - 32
  - 32
  flip: ${unless_own_data:true,false}
  colour_jitter: 0
  transforms: null
  batch_transforms: null
  clips_per_video: null
  balance_classes: false
  loss: null
  label_smoothing: 0
  batch_size: 4
  clips_per_device: 32
  epochs: 3
  steps: null
  optimiser: sgd
  lr: 0.05
  new_lr_factor: 1
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0001
  schedule: cosine
  lr_drops: null
  warmup: 0.1
  train_from: conv1
  frozen_eval: null
  frozen_bn: false
  precise_bn_batches: 0
  test_size: 32
  test_clips: 1
  test_crops: 1
data:
  name: folder
  root: /data/videos
  annotations: null
  list: null
  train: null
  val: null
  test: null
  path_column: null
  label_column: null
  label_separator: null
  split: 1
  holdout: 0.4
  holdout_seed: 0
  group: null
  group_pattern: null
  folds: null
  fold: null
  score_on: null
  allow_missing: false
  folder_fps: 30
  workers: 0
trainer:
  accelerator: cpu
  devices: 1
  precision: 32-true
  log_every_n_steps: 1
  num_sanity_val_steps: 0
  enable_model_summary: false
logger:
  name: csv
