# In ResNet-50 and 101, sparse is the paper's five blocks and dense is its ten.
title: "The number of blocks (Table 2c)"
replace_model: {xclip: c2d_r18} # these rows need a ResNet
options: [model.nl=embedded_gaussian]
rows:
  baseline: [model.nl=none]
  one: [model.nl_at=res4]
  sparse: [model.nl_at=sparse]
  dense: [model.nl_at=dense]
