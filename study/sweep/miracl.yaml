defaults:
  - utd_mhad
  - _self_

title: "The paper's Tables 2a to 2f, the relatives, and order"
rows:
  gaussian: [model.nl=gaussian]
  dot_product: [model.nl=dot_product]
  concatenation: [model.nl=concatenation]
  res2: [model.nl=embedded_gaussian, model.nl_at=res2]
  res4: [model.nl=embedded_gaussian, model.nl_at=res4]
  res5: [model.nl=embedded_gaussian, model.nl_at=res5]
  three_blocks: [model.nl=embedded_gaussian, "model.nl_at=[res2,res3,res4]"]
  squeeze_excite: [model.nl=squeeze_excite]
  global_context: [model.nl=global_context]
  disentangled: [model.nl=disentangled]
  double_attention: [model.nl=double_attention]
