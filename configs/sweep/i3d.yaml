title: "Blocks in I3D (Table 2f)"
replace_model: {xclip: c2d_r18} # these rows need a ResNet
options: [model.nl=embedded_gaussian, model.nl_at=sparse]
rows:
  c2d: [model.arch=c2d, model.nl=none]
  i3d: [model.arch=i3d, model.nl=none]
  nl_i3d: [model.arch=i3d]
