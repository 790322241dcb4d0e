# A folder for each class in data.root, or train/, val/ and test/ above those.
defaults:
  - override /model: c2d_r18
  - override /recipe: small

name: folder
holdout: 0.2
