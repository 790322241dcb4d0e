# Lists of path,label in data.train, and in data.val or data.test.
defaults:
  - override /model@_global_.model: c2d_r18
  - override /recipe@_global_.recipe: small

name: list
holdout: 0.2
