# TensorBoard, besides metrics.csv: tensorboard --logdir runs
# Any Lightning logger can be named like this. Its arguments are not stored with the run.
_target_: pytorch_lightning.loggers.TensorBoardLogger
save_dir: null # null: the run's folder
name: tensorboard
version: ""
default_hp_metric: false
