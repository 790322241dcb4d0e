# The paper's Charades recipe. Start from a 128-frame Kinetics run: model.pretrained=<its checkpoint>.
defaults:
  - kinetics_128
  - _self_

name: charades
crop: 288
short_side: [320, 400] # our choice: from the test size to 1.25 times that, as for Kinetics
batch_size: 8
clips_per_device: 1
steps: 200000 # so lr drops at 75k and 150k
lr: 0.00125
test_size: 320
