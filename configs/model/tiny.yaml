# A narrow C2D with one residual block a stage, for the built-in task.
name: tiny
arch: c2d
depth: 10
width: 16
dropout: 0
default_nl_at: res3 # on 32×32 clips, res4 has only 2×2 positions
