# The recipe on GRID, and how near it comes to convergence. It is scored on val alone.
defaults:
  - grid_options
  - _self_

title: "The length of training, for C2D"
rows:
  half: [recipe.steps=2000]
  chosen: []
  double: [recipe.steps=8000]
