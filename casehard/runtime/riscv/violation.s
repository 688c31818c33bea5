# Every violation ends here, with its cause in a0 and the address behind its place in ra.
# The old stack may have overflowed.
    .role violation
    .parameters confined, gp, action, stack_top, records_end=0, shadow_start, shadow_end
    .clobbers ra, gp, t0, t1, t3, t4, a0-a2, s0, s1
    .requires action == Action.HALT || action == Action.SEMIHOST || action == Action.HOOK
    .include "macros.inc"
    csrrw t0, mstatus, zero
    li sp, $stack_top
    .if records_end
    li t1, $records_end
    sw a0, $LastViolation.CAUSE(t1)
    addi ra, ra, -2
    sw ra, $LastViolation.PLACE(t1)
    li ra, ${VIOLATION_MAGIC - (1 << 32)}
    sw ra, $LastViolation.MAGIC(t1)
    .endif

    .if action == Action.SEMIHOST
    mv s0, a0
    la s1, messages
    mv a1, s1
    jal ra, write
skip:                           # to the text of the cause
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
    .irp field, 0x20026, 86     # ADP_Stopped_ApplicationExit, and the status
    .word \field
    .if word == 8
    .word 0
    .endif
    .endr
messages:
    .if has_tasks
    .asciz "casehard: violation: \0store\n\0call\n\0jump\n\0stack\n\0context\n\0longjmp\n\0pmp\n\0trap\n\0tasks\n"
    .else
    .asciz "casehard: violation: \0store\n\0call\n\0jump\n\0stack\n\0context\n\0longjmp\n\0pmp\n\0trap\n"
    .endif
    .endif

    .if action == Action.HOOK
    addi t1, a0, -$NO_PMP       # no firmware runs without its protection
    beqz t1, stay
    wipe_cookies
    .if has_tasks
    li t0, $table_start
    li t1, $main_floor
    sx t1, $Table.STACK_LIMIT(t0)
    .endif
    li t1, 0x6000               # the state of the floating-point unit
    and t0, t0, t1
    .if confined
    li t1, $MPRV
    .else
    li t1, 0
    .endif
    or t0, t0, t1
    csrw mstatus, t0
    set_gp
    call violation_hook
    .endif
stay:
    j stay
