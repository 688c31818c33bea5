"""RV32 and RV64, after the RISC-V Instruction Set Manual, volumes I and II (20240411)."""
