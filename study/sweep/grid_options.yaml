# What every sweep on GRID shares. It was chosen for C2D, on val alone.
options:
  - model=tiny
  - recipe=scratch
  - recipe.frames=6 # as many as the median word has
  - recipe.short_side=[32,32] # the camera is fixed, so random crops only slowed learning
  - recipe.lr=0.008
  - recipe.steps=4000
  - trainer.precision=32-true
  - trainer.check_val_every_n_epoch=1000 # never: each run is scored once, at its end
