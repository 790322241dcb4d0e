# Does a block still help once the network knows the order of the frames? position against time_code.
defaults:
  - grid_options
  - _self_

title: "A block on top of the time code"
rows:
  time_code: [model.nl=time_code]
  position: [model.nl=embedded_gaussian, model.nl_position=time]
