@ Ends a handler of the kernel, with EXC_RETURN in lr. The MPU is as the handler found it, or that of another thread.
    $mask
    ldr r3, =$state
    ldr r1, =$MPU_RNR
    ldr r0, [r3, #$MODES]
    lsrs r2, r0, #1
    str r2, [r3, #$MODES]
    and r0, r0, #1
    add ip, r0, r0, lsl #1
    if threads
    tst lr, #4
    bne thread
    end
resume:
    str ip, [r1, #-4]
    dsb #15
    bx lr
    if threads
    $switch
    end
