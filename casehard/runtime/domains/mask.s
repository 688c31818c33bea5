@ Masks interrupts until the return from the exception, which does not clear FAULTMASK after NMI or every HardFault.
    mrs r2, ipsr
    cmp r2, #3
    bls masked
    cpsid f
masked:
