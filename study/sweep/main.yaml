# The one comparison that the study sets out to test. The other sweeps have its seeds 0 to 2.
title: "C2D with and without one block"
options:
  - model=tiny
  - recipe=scratch
  - recipe.colour_jitter=0.7 # these videos are grey, so no class depends on colour
  - trainer.precision=32-true
  - trainer.check_val_every_n_epoch=100 # never: a fold's people are scored once, at the end
rows:
  c2d: [model.nl=none]
  embedded_gaussian: [model.nl=embedded_gaussian]
