@ Compares the frames of the current record with the stack, restores r4-r11, and ends the exception.
    ldr r0, =$records
    ldr r1, [r0, #4]
    ldr lr, [r1, #44]
    ldrd r2, r3, [r1]
    str r3, [r0, #4]
    add ip, r1, #48
    ldr r4, [ip]
    mrs r3, ipsr                @ the record must be this exception's, and its frame the one that the core will pop
    cmp r2, r3
    bne refuse
    $compare_frame
    bne refuse
    $cause
    ldr r5, [ip, #28]           @ the interrupted pc
    cmp r2, #11
    bne not_a_call
    ldrb r3, [r5, #-1]          @ a system call may return results in r0-r3
    cmp r3, #0xdf
    bne compare
    ldm r4, {r5-r8}
    add r3, ip, #4
    stm r3, {r5-r8}
    b compare
not_a_call:
    subs r2, r2, #3             @ a fault may step over an instruction that no proof relies on
    cmp r2, #3
    bhi compare
    ldr r6, [r4, #24]
    subs r7, r6, r5
    beq compare
    ldr r2, [ip, #32]           @ outside an IT block:
    ldr r3, =0x0600fc00
    tst r2, r3
    bne refuse
    ldrh r2, [r5]
    lsrs r3, r2, #8
    subs r3, r3, #0x50          @ a 16-bit load or store through r0-r7,
    cmp r3, #0x40
    blo narrow
    cmp r3, #0x6e               @ a bkpt, which may also be given a result,
    bne not_a_breakpoint
    ldr r3, [r4]
    str r3, [ip, #4]
    b narrow
not_a_breakpoint:
    sub r3, r2, #0xde00         @ a udf that does not end its path,
    cmp r3, #0xfe
    blo narrow
    subs r7, r7, #2
    sub r3, r2, #0xfb00         @ or a division
    bic r3, r3, #0x2f
    cmp r3, #0x90
    bne refuse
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
    $restore_mark
    add r2, r1, #12
    ldm r2, {r4-r11}
    $free_mark
    str r1, [r0]
    bx lr
refuse:
    ldr lr, [r1, #76]
    b violation_context
