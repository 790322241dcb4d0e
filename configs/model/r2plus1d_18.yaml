name: r2plus1d_18
arch: r2plus1d_18
pretrained: torchvision/r2plus1d_18 # trained on Kinetics-400
