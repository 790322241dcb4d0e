# A narrow C2D with one residual block a stage, for the built-in task.
name: tiny
arch: c2d
depth: 10
width: 16
dropout: 0
