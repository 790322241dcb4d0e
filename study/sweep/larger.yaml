# Added after some of the other rows were scored, to see how far this small network can go.
title: "I3D with the time code, larger crops and longer training"
options:
  - model=tiny
  - recipe=scratch
  - recipe.colour_jitter=0.7
  - recipe.crop=48
  - recipe.short_side=[48,54]
  - recipe.test_size=48
  - recipe.steps=2500
  - trainer.precision=32-true
  - trainer.check_val_every_n_epoch=100
rows:
  larger: [model.arch=i3d, model.nl=time_code]
