title: My block beside the paper's
options: ["plugins=[my_lab]"]
rows:
  baseline: [model.nl=none]
  gaussian: [model.nl=gaussian]
  embedded_gaussian: [model.nl=embedded_gaussian]
  dot_product: [model.nl=dot_product]
  concatenation: [model.nl=concatenation]
  mine: [model.nl=mine]
