@ Starts the firmware as the kernel: with the MPU off, and no task.
    $probe_mpu
    ldr r0, =0xe000ed00
    ldr r1, [r0, #0x14]
    movw r2, #$ccr              @ STKALIGN, and for traps NONBASETHRDENA
    orrs r1, r1, r2
    str r1, [r0, #0x14]
    ldr r1, =$vectors
    str r1, [r0, #8]            @ VTOR
    if v8
    ldr r1, =$mair
    str r1, [r0, #0xc0]
    end
    $wipe_state
    dsb #15
    isb #15
    b firmware_reset
