"""ResNet C2D and I3D with non-local blocks. Imports only torch."""
