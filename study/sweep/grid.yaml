# The main comparisons on GRID: each of the paper's four blocks against c2d, and embedded_gaussian
# against no_reach. A difference counts if its 95% interval over sentences and seeds excludes zero.
title: "One block after res3"
options:
  - model=tiny
  - recipe=scratch
  - recipe.frames=6
  - recipe.short_side=[32,32]
  - recipe.lr=0.008
  - recipe.steps=4000
  - trainer.precision=32-true
  - trainer.check_val_every_n_epoch=1000 # never: the test sentences are scored once, at the end
rows:
  c2d: [model.nl=none]
  no_reach: [model.nl=no_reach]
  embedded_gaussian: [model.nl=embedded_gaussian]
  gaussian: [model.nl=gaussian]
  dot_product: [model.nl=dot_product]
  concatenation: [model.nl=concatenation]
