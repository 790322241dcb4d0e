# @package _global_
# The network of the nlnet checkpoint in model.pretrained, which other model.* options can extend.
# Recipes adapt to model.arch, so a vision transformer or a torchvision network must also be named
# there, as in model.arch=vit. A run that forgets to is refused.
model:
  name: checkpoint

needs:
  clip_from: checkpoint # needs.yaml has no such entry, so recipe=finetune keeps the stored clip
