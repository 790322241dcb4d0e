title: "The non-local block and its relatives"
rows:
  baseline: [model.nl=none]
  embedded_gaussian: [model.nl=embedded_gaussian]
  squeeze_excite: [model.nl=squeeze_excite]
  global_context: [model.nl=global_context]
  disentangled: [model.nl=disentangled]
  double_attention: [model.nl=double_attention]
