name: c2d_r50
arch: c2d
depth: 50
width: 64
pretrained: timm/resnet50.tv_in1k
