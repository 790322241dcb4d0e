name: tsm_r50
arch: tsm
depth: 50
width: 64
pretrained: timm/resnet50.tv_in1k
