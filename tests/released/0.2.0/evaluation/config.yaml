checkpoint: /data/finished
run_dir: /data/evaluation
data:
  name: folder
  root: /data/nlnet/colour-match-1/train
  annotations: null
  train: null
  val: null
  test: null
  split: 1
  holdout: 0.2
  holdout_seed: 0
  score_on: null
  allow_missing: false
  folder_fps: 30.0
  workers: 0
recipe:
  frames: 8
  stride: 1
  fps: 30.0
  test_size: 32
  test_clips: 1
  test_crops: 1
trainer:
  accelerator: auto
  devices: 1
  precision: 32-true
  log_every_n_steps: 10
  num_sanity_val_steps: 0
  enable_model_summary: false
