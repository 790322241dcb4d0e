# A convolutional network of timm, run on each frame: set model.pretrained=timm/NAME.
# model.arch_options.shift=true adds a temporal shift. See docs/method.md.
name: timm
arch: timm
