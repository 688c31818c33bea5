"""A model of an RV32 core with the ECR extension, on the memory map of QEMU's `virt` board."""
