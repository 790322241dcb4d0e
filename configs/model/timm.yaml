# A convolutional network of timm, run on each frame: set model.pretrained=timm/NAME.
# model.arch_options.shift=true adds a temporal shift. See docs/backbones.md.
name: timm
arch: timm
