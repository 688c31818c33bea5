    mv s0, a0
    la s1, messages
    mv a1, s1
    jal ra, write
skip:
    lbu a2, 0(s1)
    addi s1, s1, 1
    bnez a2, skip
    addi s0, s0, -1
    bnez s0, skip
    mv a1, s1
    jal ra, write
    la a1, status
    addi a0, zero, 0x20         # SYS_EXIT_EXTENDED
    jal ra, request
    j stay
write:
    addi a0, zero, 4            # SYS_WRITE0
    .balign 16
request:
    slli.wide zero, zero, 31
    ebreak.wide
    srai.wide zero, zero, 7
    jr ra
status:
    $exit_status
messages:
    .asciz "casehard: violation: \0$causes"
