# For your own videos: dinov2, or c2d_r18 if the other options describe a ResNet. See docs/training.md.
name: auto
pretrained: auto
