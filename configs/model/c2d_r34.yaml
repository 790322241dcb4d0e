name: c2d_r34
arch: c2d
depth: 34
width: 64
pretrained: timm/resnet34.tv_in1k
