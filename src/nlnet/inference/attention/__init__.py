"""What a block attends to, placed in the video's own pixels and drawn."""
