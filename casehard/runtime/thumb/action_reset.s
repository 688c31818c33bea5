    ldr r1, =0xe000ed0c
    ldr r2, =0x05fa0004         @ AIRCR.SYSRESETREQ
    dsb #15
    str r2, [r1]
    dsb #15
