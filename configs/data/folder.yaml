# A folder for each class in data.root, or train/, val/ and test/ above those.
defaults:
  - override /model@_global_.model: xclip # the model then names the recipe

name: folder
holdout: auto
