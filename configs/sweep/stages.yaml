title: "The stage of one block (Table 2b)"
replace_model: {xclip: c2d_r18} # these rows need a ResNet
options: [model.nl=embedded_gaussian]
rows:
  baseline: [model.nl=none]
  res2: [model.nl_at=res2]
  res3: [model.nl_at=res3]
  res4: [model.nl_at=res4]
  res5: [model.nl_at=res5]
