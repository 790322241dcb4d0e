name: i3d_r34
arch: i3d
depth: 34
width: 64
pretrained: timm/resnet34.tv_in1k
