# The paper's Tables 2b to 2d. Each row is compared with grid.yaml's embedded_gaussian, by the same rule.
defaults:
  - grid_options
  - _self_

title: "The stage, the number of blocks and their extent"
rows:
  res5: [model.nl=embedded_gaussian, model.nl_at=res5]
  three_blocks: [model.nl=embedded_gaussian, "model.nl_at=[res2,res3,res4]"]
  space: [model.nl=embedded_gaussian, model.nl_extent=space]
  time: [model.nl=embedded_gaussian, model.nl_extent=time]
