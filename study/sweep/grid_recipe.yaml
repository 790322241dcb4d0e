# The recipe on GRID, and how near it comes to convergence. It is scored on val alone.
title: "The length of training, for C2D"
options:
  - model=tiny
  - recipe=scratch
  - recipe.frames=6 # as many as the median word has
  - recipe.short_side=[32,32] # the camera is fixed, so random crops only slowed learning
  - recipe.lr=0.008
  - recipe.steps=4000
  - trainer.precision=32-true
  - trainer.check_val_every_n_epoch=1000 # never
rows:
  half: [recipe.steps=2000]
  chosen: []
  double: [recipe.steps=8000]
