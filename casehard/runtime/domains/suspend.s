@ Turns the MPU off, and leaves in r2 what MPU_CTRL was. r1 is MPU_RNR, and r3 the state.
@ With the MPU on, sp is the task's choice. It must leave room for the kernel, below the frames of others.
    ldr r2, [r3, #$LIMIT]
    cmp sp, r2
    bhi astray
    ldr r2, =$floor
    cmp sp, r2
    blo astray
    movs r2, #0
    str r2, [r1, #-4]
    dsb #15
    isb #15
    movs r2, #$ENFORCING
