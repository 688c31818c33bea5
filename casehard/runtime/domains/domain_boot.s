@ Starts the firmware as the kernel: with the MPU off, and no task.
    .role domain_boot
    .parameters vectors, reports=0
    .clobbers r0-r3
    .include "../thumb/macros.inc"
    probe_mpu generation, regions
    ldr r0, =$Scb.BASE
    ldr r1, [r0, #$Scb.CCR]
    .if traps
    movw r2, #0x201             @ STKALIGN and NONBASETHRDENA
    .else
    movw r2, #0x200             @ STKALIGN
    .endif
    orrs r1, r1, r2
    str r1, [r0, #$Scb.CCR]
    ldr r1, =$vectors
    str r1, [r0, #$Scb.VTOR]
    .if armv8m
    ldr r1, =$MAIR0
    str r1, [r0, #$Scb.MPU_MAIR0]
    .endif
    wipe state, state + State.SLOTS + threads * Slot.SIZE, wipe_state
    dsb #15
    isb #15
    b firmware_reset
