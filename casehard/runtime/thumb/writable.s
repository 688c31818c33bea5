@ Goes back only if the r5 bytes from r4 are writable. It keeps nothing in memory, where an interrupt could change it.
    .role store_check
    .parameters count, start_N, end_N
    .clobbers r4-r6
    .requires checks
    .include "macros.inc"

    .macro return_if_within start, end, outside
    ldr r6, =${\start}
    cmp r4, r6
    blo \outside
    ldr r6, =${\end}
    cmp r5, r6
    bhi \outside
    bx lr
\outside:
    .endm

    adds r5, r5, r4             @ their end
    blo unwrapped
    stop_at violation_store
unwrapped:
    .rept count
    return_if_within start_\+, end_\+, outside_window_\+
    .endr
    .irp first last, CHECKED_REGISTERS
    return_if_within \first, \last, outside_\first
    .endr
    .if isolated
    .rept stacks
    ldr r6, =${stack_start_\+}
    cmp r4, r6
    blo outside_stack_\+
    ldr r6, =${stack_end_\+}
    cmp r5, r6
    bhi outside_stack_\+
    ldr r4, =${stack_end_\+ + REACH}
    b on_stack_${stack_restarts_\+}
outside_stack_\+:
    .endr
    .endif
    stop_at violation_store

@ The store goes to the listed stack whose top is in r4. Handlers, and code that has masked interrupts, count as the
@ kernel. A task may write its own stack, and one whose task has not started or, with `restarts`, may be replaced.
    .if isolated
    .irp restarts, 0, 1
on_stack_\restarts:
    mrs r6, ipsr
    mrs r5, primask
    orrs r6, r6, r5
    .if !armv6m
    mrs r5, basepri
    orrs r6, r6, r5
    .endif
    bne granted_\restarts
    ldr r6, =$table_start
    ldr r6, [r6, #$Table.CURRENT]
    ldr r6, [r6, #$Row.TOP]
    cmp r6, r4
    beq granted_\restarts
    ldr r6, =$rows
find_owner_\restarts:
    adds r6, r6, #$Row.SIZE
    ldr r5, =$rows_end
    cmp r6, r5
    bhs granted_\restarts
    ldr r5, [r6, #$Row.TOP]
    cmp r5, r4
    bne find_owner_\restarts
    .if \restarts               @ the owner never resumes
    movs r5, #0
    str r5, [r6, #$Record.SP]
    str r5, [r6, #$Row.TOP]
    .else
    stop_at violation_store
    .endif
granted_\restarts:
    bx lr
    .endr
    .endif
