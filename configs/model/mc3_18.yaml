name: mc3_18
arch: mc3_18
pretrained: torchvision/mc3_18 # trained on Kinetics-400
