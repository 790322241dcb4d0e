name: slow_r18
arch: slow
depth: 18
width: 64
pretrained: timm/resnet18.tv_in1k
