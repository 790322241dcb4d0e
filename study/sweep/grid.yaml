# The main comparisons on GRID: each of the paper's four blocks against c2d, and embedded_gaussian
# against no_reach. A difference counts if its 95% interval over sentences and seeds excludes zero.
defaults:
  - grid_options
  - _self_

title: "One block after res3"
rows:
  c2d: [model.nl=none]
  no_reach: [model.nl=no_reach]
  embedded_gaussian: [model.nl=embedded_gaussian]
  gaussian: [model.nl=gaussian]
  dot_product: [model.nl=dot_product]
  concatenation: [model.nl=concatenation]
