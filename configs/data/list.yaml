# A list of path,label in data.list, or one for each split in data.train, data.val and data.test.
defaults:
  - override /model@_global_.model: auto
  - override /recipe@_global_.recipe: auto

name: list
holdout: 0.2
