    mov r4, r0
    ldr r1, =messages
    movs r0, #4                 @ SYS_WRITE0
    bkpt #0xab
    ldr r1, =messages
skip:
    ldrb r2, [r1], #1
    cmp r2, #0
    bne skip
    subs r4, r4, #1
    bne skip
    movs r0, #4
    bkpt #0xab
    ldr r1, =status
    movs r0, #0x20              @ SYS_EXIT_EXTENDED
    bkpt #0xab
    b stay
status:
    .word 0x20026
    .word 86
messages:
    .asciz "casehard: violation: \0$causes"
