name: i3d_r18
arch: i3d
depth: 18
width: 64
pretrained: timm/resnet18.tv_in1k
