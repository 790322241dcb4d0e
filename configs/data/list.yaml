# A list of path,label in data.list, or one for each split in data.train, data.val and data.test.
defaults:
  - override /model@_global_.model: xclip # the model then names the recipe

name: list
holdout: auto
