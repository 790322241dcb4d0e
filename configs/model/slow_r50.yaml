name: slow_r50
arch: slow
depth: 50
width: 64
pretrained: timm/resnet50.tv_in1k
