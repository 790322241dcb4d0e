# The network of the nlnet checkpoint in model.pretrained, which other model.* options can extend.
name: checkpoint
