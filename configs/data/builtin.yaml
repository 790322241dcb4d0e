# Generated videos whose label needs a long-range comparison.
defaults:
  - override /model@_global_.model: tiny
  - override /recipe@_global_.recipe: builtin

name: builtin
