"""What is planned differently for RISC-V."""
