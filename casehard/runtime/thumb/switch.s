@ Ends an exception from any depth, with the firmware's EXC_RETURN in r0. That is only a request:
@ `leave` is told which of its bits differ, and finds the context that must go with them.
    mrs r2, ipsr
    cmp r2, #0
    beq refuse
    cmp r0, #0
    bge refuse
    ldr r1, =$records
    ldr r1, [r1, #4]
    ldr r2, [r1, #44]
    eors r0, r0, r2
    lsls r3, r0, #28
    bmi refuse
    lsls r3, r2, #28
    bpl go                      @ a nested exception must still have its entry sp
    lsls r3, r2, #29
    bpl located
    ldr r1, =$rows              @ handlers run below the frame with which the main stack was suspended
located:
    ldr r1, [r1, #48]
    $wipe
    mov sp, r1
go:
    b leave
refuse:
    b violation_context
