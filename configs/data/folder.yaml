# A folder for each class in data.root, or train/, val/ and test/ above those.
defaults:
  - override /model@_global_.model: c2d_r18
  - override /recipe@_global_.recipe: small

name: folder
holdout: 0.2
