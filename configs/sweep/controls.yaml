# Set model.nl to choose the block. The controls take its places, but none of its options.
title: "The block and its controls"
options: [model.nl=embedded_gaussian]
rows:
  baseline: [model.nl=none]
  no_reach:
    - model.nl=no_reach
    - model.nl_options=null
    - model.nl_extent=null
    - model.nl_subsample=null
    - model.nl_scale=null
    - model.nl_norm=null
    - model.nl_position=null
  time_code:
    - model.nl=time_code
    - model.nl_options=null
    - model.nl_extent=null
    - model.nl_subsample=null
    - model.nl_scale=null
    - model.nl_norm=null
    - model.nl_position=null
  model.nl: [] # this row takes the name of its block
