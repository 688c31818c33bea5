@ A part of swap.s. A task that has run down into the main stack has had its shadow overwritten by the handler.
    ldr r2, [r1, #44]
    lsls r2, r2, #28
    bpl nested
    ldr r2, =$tasks
    ldr r2, [r2, #4]
    ldr r2, [r2, #92]
    subs r3, r1, #4
    ldm r3, {r3}
    cmp r3, r2
    bhs nested
    b violation_stack
nested:
