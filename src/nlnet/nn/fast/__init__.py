"""Exact fast forms of `nn/equations.py`. A first reading can skip this folder.

A block has N queries i and M keys j (a quarter of N, after pooling), C channels, and D = C/2
inside. The plain form stores N×M pairs. Here, pairs take at most four times the features' memory.

    agreement.py     whether a fast form still gives what its equation does
    operation.py     Eq. (1) for each kind, in memory that is linear in the positions
    folding.py       the block's linear layers, moved to where they cost least
    products.py      products of positions
    precision.py     in which type a layer computes, and by which of torch's kernels
    convolution.py   convolutions on a CPU
    channelwise.py   the gradients of X3D's convolutions there
    layout.py        to channels-last and back
"""
