# The paper's Tables 2e and 2f: grid.yaml's embedded_gaussian against i3d, and nl_i3d against i3d.
defaults:
  - grid_options
  - _self_

title: "A block on top of I3D"
rows:
  i3d: [model.arch=i3d, model.nl=none]
  nl_i3d: [model.arch=i3d, model.nl=embedded_gaussian]
