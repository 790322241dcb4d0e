defaults:
  - main
  - _self_

title: "Reach, 3D convolutions and order"
rows:
  no_reach: [model.nl=no_reach]
  space: [model.nl=embedded_gaussian, model.nl_extent=space]
  time: [model.nl=embedded_gaussian, model.nl_extent=time]
  i3d: [model.arch=i3d, model.nl=none]
  nl_i3d: [model.arch=i3d, model.nl=embedded_gaussian]
  position: [model.nl=embedded_gaussian, model.nl_position=time]
  time_code: [model.nl=time_code]
  tsm: [model.arch=tsm, model.nl=none]
  nl_tsm: [model.arch=tsm, model.nl=embedded_gaussian]
