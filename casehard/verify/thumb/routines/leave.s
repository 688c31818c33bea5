@ Compares the frames of the current record with the stack, restores r4-r11, and ends the exception.
    ldr r0, =$records
    ldr r1, [r0, #4]
    ldr lr, [r1, #44]
    ldrd r2, r3, [r1]
    str r3, [r0, #4]
    add ip, r1, #52
    ldr r4, [ip]
    cmp r2, #11                 @ a system call may return results in r0-r3
    bne not_a_call
    ldm r4, {r5-r8}
    add r3, ip, #4
    stm r3, {r5-r8}
not_a_call:
    subs r2, r2, #3             @ a fault may step over the instruction that caused it,
    cmp r2, #3
    bhi compare
    ldr r5, [ip, #28]
    ldr r6, [r4, #24]
    subs r7, r6, r5
    beq compare
    ldr r2, [r1, #48]           @ unless it was imprecise,
    tst r2, #0x3c00
    bne refuse
    ldr r2, [ip, #32]           @ or in an IT block,
    ldr r3, =0x0600fc00
    tst r2, r3
    bne refuse
    ldrh r2, [r5]               @ or a trap that ends its path
    lsrs r3, r2, #1
    movw r5, #0x6f7f
    cmp r3, r5
    beq refuse
    lsrs r2, r2, #8
    cmp r2, #0xbe               @ an unanswered semihosting call may be given a result
    bne measure
    ldr r3, [r4]
    str r3, [ip, #4]
measure:
    cmp r2, #0xe8
    blo narrow
    subs r7, r7, #2
narrow:
    cmp r7, #2
    bne refuse
    str r6, [ip, #28]
compare:
    ldr r4, [ip], #4
    add r2, ip, #32
half:
    ldm r4!, {r3, r5, r6, r7}
    ldm ip!, {r8-r11}
    cmp r3, r8
    bne refuse
    cmp r5, r9
    bne refuse
    cmp r6, r10
    bne refuse
    cmp r7, r11
    bne refuse
    cmp ip, r2
    blo half
    ldr r3, [r1, #8]
    cmp ip, r3
    blo compare
    add r2, r1, #12
    ldm r2, {r4-r11}
    str r1, [r0]
    bx lr
refuse:
    b violation_context
