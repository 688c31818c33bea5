@ Makes the handler whose row is r0 bytes into the table the running task, on the stack below sp. r3 is the state.
    mov r10, sp
    ldr r4, =constants
    ldm r4, {r2, r4, r5, r6}
    add r0, r0, r4
    sub r5, r10, r5
    lsrs r5, r5, #$granule_bits
    cmp r5, #$steps
    bhs astray
    add r5, r5, r5, lsl #1
    add r2, r2, r5, lsl #3
    ldr r7, [r2], #4
    mov r8, r7
    stm r3, {r0, r2, r6-r10}
    mov sp, r7
    $load_regions
    ldm r2, {r3-r7}
    stm r1, {r3-r7}
