@ Runs the kernel's handler at ip + 2 with the MPU off. It keeps lr and sp, which such a handler may read.
@ From `located` on, r0 is the exception's frame, r2 what MPU_CTRL was, and r3 the state.
    ldr r3, =$state
    ldr r1, =$MPU_RNR
    ldr r2, [r1, #-4]
    cbz r2, open
    $suspend
    if threads
    tst lr, #4
    beq open
    mrs r0, psp
    ldr r1, [r3, #$TOP]
    cmp r0, r1
    bhi astray
    ldr r1, [r3, #$FLOOR]
    sub r1, r1, #$beyond_context
    cmp r0, r1                  @ the kernel saves the other registers below the frame
    blo astray
    end
open:
    mov r0, sp
    tst lr, #4
    beq located
    mrs r0, psp
located:
    mrs r1, ipsr
    cmp r1, #11
    beq trap
    if traps
    cmp r1, #3                  @ under PRIMASK, or from priority 0, an svc arrives as a HardFault
    bne kernel
    ldr r1, =$CFSR
    ldr r1, [r1]
    cbnz r1, kernel
    ldr r1, =$CFSR
    ldr r1, [r1, #4]
    lsls r1, r1, #1             @ HFSR.FORCED, with no fault to account for it
    bpl kernel
    ldr r1, [r0, #24]
    ldrb r1, [r1, #-1]
    cmp r1, #0xdf
    beq trap
    end
kernel:
    ldr r1, [r3, #$MODES]       @ one bit for each nested handler: whether the MPU was on
    lsls r1, r1, #1
    bfi r1, r2, #0, #1
    str r1, [r3, #$MODES]
    if threads
    tst lr, #4
    beq recorded
    ldr r1, [r3, #$ROW]
    cbz r1, recorded
    ldr r1, [r1, #$row_slot]
    strd r0, r2, [r1]
    ldr r3, [r3, #$BACK]
    str r3, [r1, #12]
    mrs r3, control
    str r3, [r1, #8]
recorded:
    end
    mrs r1, ipsr
    subs r1, r1, #3
    cmp r1, #2
    bls fault
firmware:
    ldm r0, {r0-r3}
    add ip, ip, #3
    bx ip
astray:
    b violation_stack
    $trap
    $fault
