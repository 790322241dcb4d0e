# The paper's network here is model=c2d_r101. Below ResNet-50, the two I3Ds are one network.
title: "Blocks against 3D convolutions (Table 2e)"
replace_model: {xclip: c2d_r18} # these rows need a ResNet
options: [model.nl=embedded_gaussian, model.nl_at=sparse]
rows:
  c2d: [model.arch=c2d, model.nl=none]
  i3d: [model.arch=i3d, model.nl=none]
  i3d_3x3x3: [model.arch=i3d_3x3x3, model.nl=none]
  nl_c2d: [model.arch=c2d]
