# Starts the firmware's handler: gives it the t0 and t1 that were interrupted.
    .role masked_trap
    .clobbers t0, t1
    li t0, ${distance - FRAME}
    add t0, t0, sp
    lw t1, $Saved.T1(t0)
    lw t0, $Saved.T0(t0)
