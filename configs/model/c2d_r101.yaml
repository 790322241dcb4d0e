name: c2d_r101
arch: c2d
depth: 101
width: 64
pretrained: timm/resnet101.tv_in1k
