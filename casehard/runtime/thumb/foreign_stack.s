@ A part of the routine `writable`. The store goes to the listed stack whose top is in r4. Handlers and code that
@ has masked interrupts count as the kernel. A task may write its own stack, and one whose task has not started.
foreign_$restarts:
    mrs r6, ipsr
    mrs r5, primask
    orrs r6, r6, r5
    $with_basepri
    bne granted_$restarts
    ldr r6, =$tasks
    ldr r6, [r6, #4]
    ldr r6, [r6, #84]
    cmp r6, r4
    beq granted_$restarts
    ldr r6, =$rows
owner_$restarts:
    adds r6, r6, #$row_size
    ldr r5, =$rows_end
    cmp r6, r5
    bhs granted_$restarts
    ldr r5, [r6, #84]
    cmp r5, r4
    bne owner_$restarts
    $on_live_task
granted_$restarts:
    bx lr
