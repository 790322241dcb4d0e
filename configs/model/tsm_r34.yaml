name: tsm_r34
arch: tsm
depth: 34
width: 64
pretrained: timm/resnet34.tv_in1k
