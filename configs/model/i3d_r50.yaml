name: i3d_r50
arch: i3d
depth: 50
width: 64
pretrained: timm/resnet50.tv_in1k
