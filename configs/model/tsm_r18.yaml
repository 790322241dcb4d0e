name: tsm_r18
arch: tsm
depth: 18
width: 64
pretrained: timm/resnet18.tv_in1k
