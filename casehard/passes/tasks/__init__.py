"""What the passes need for firmware with a kernel, on any architecture."""
