# A folder for each class in data.root, or train/, val/ and test/ above those.
defaults:
  - override /model@_global_.model: auto
  - override /recipe@_global_.recipe: auto

name: folder
holdout: 0.2
