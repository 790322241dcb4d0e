name: r3d_18
arch: r3d_18
pretrained: torchvision/r3d_18 # trained on Kinetics-400
