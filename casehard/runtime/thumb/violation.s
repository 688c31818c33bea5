@ Every violation ends here, with its cause in r0 and its place in r1. The old stack may have overflowed.
    .role violation
    .parameters action, stack_top, record=0, shadow_start, shadow_end=0
    .clobbers r0-r4, lr
    .requires action == Action.HALT || action == Action.RESET || action == Action.SEMIHOST || action == Action.HOOK
    .include "macros.inc"
    .if has_domains             @ what follows needs privilege, and the MPU off
    .if traps
    mrs r2, ipsr
    cbnz r2, privileged
    mrs r2, control
    lsls r2, r2, #31
    beq privileged
    svc #$VIOLATE
privileged:
    .endif
    cpsid i
    ldr r2, =$MPU_CTRL
    movs r3, #0
    str r3, [r2]
    dsb #15
    isb #15
    .endif
    cpsid i
    ldr r2, =$stack_top
    mov sp, r2
    .if record
    lsls r2, r1, #31            @ an odd place is a return address, and is moved back into its call
    lsrs r2, r2, #30
    subs r1, r1, r2
    ldr r2, =$VIOLATION_MAGIC
    ldr r3, =$record
    stm r3!, {r0-r2}
    .endif

    .if action == Action.RESET
    ldr r1, =${Scb.BASE + Scb.AIRCR}
    ldr r2, =0x05fa0004         @ SYSRESETREQ
    dsb #15
    stm r1!, {r2}
    dsb #15
    .endif

    .if action == Action.SEMIHOST
    mov r4, r0
    ldr r1, =messages
    movs r0, #4                 @ SYS_WRITE0
    bkpt #0xab
    ldr r1, =messages
skip:                           @ to the text of the cause
    .if armv6m
    subs r1, r1, #1             @ a fault handler may step over a load at offset 0
    ldrb r2, [r1, #1]
    adds r1, r1, #2
    .else
    ldrb r2, [r1], #1
    .endif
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
    .word 0x20026               @ ADP_Stopped_ApplicationExit
    .word 86
messages:
    .if has_tasks
    .asciz "casehard: violation: \0store\n\0call\n\0jump\n\0stack\n\0context\n\0longjmp\n\0mpu\n\0trap\n\0tasks\n"
    .else
    .asciz "casehard: violation: \0store\n\0call\n\0jump\n\0stack\n\0context\n\0longjmp\n\0mpu\n"
    .endif
    .endif

    .if action == Action.HOOK
    .if shadow_end
    movs r4, r0
    wipe shadow_start, shadow_end, wipe_shadow
    movs r0, r4
    .endif
    .if has_tasks
    ldr r1, =$table_start
    ldr r2, =$main_floor
    str r2, [r1, #$Table.STACK_LIMIT]
    .endif
    bl violation_hook
    .endif
stay:
    b stay
