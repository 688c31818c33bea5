@ Comes before enter.s where no filter does. If the core could not push the frame, what lies there is the attacker's.
    ldr r0, =0xe000ed28         @ CFSR
    ldr r0, [r0]
    ldr r1, =0x00101010         @ STKOF, STKERR and MSTKERR
    tst r0, r1
    bne too_deep
