name: i3d_r101
arch: i3d
depth: 101
width: 64
pretrained: timm/resnet101.tv_in1k
