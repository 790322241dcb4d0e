"""Video networks with non-local blocks. They need only torch, except for those of timm."""
