"""Non-local Neural Networks."""
