"""Video networks with non-local blocks. Imports only torch, and `spec` not even that."""
