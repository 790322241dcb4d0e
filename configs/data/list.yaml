# Lists of path,label in data.train, and in data.val or data.test.
defaults:
  - override /model: c2d_r18
  - override /recipe: small

name: list
holdout: 0.2
