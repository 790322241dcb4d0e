name: c2d_r18
arch: c2d
depth: 18
width: 64
pretrained: timm/resnet18.tv_in1k
