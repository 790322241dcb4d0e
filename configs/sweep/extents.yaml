title: "Space, time and spacetime (Table 2d)"
replace_model: {xclip: c2d_r18} # these rows need a ResNet
options: [model.nl=embedded_gaussian, model.nl_at=sparse]
rows:
  baseline: [model.nl=none]
  space: [model.nl_extent=space]
  time: [model.nl_extent=time]
  spacetime: [model.nl_extent=spacetime]
