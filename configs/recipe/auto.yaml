# For your own videos: frozen for a vision transformer, and small for any other network.
name: auto
stride: null
geometry: null
train_from: null
