@ Gives up the whole stack for a new sp in ip. No setjmp token may outlive its frame.
    push {r0-r3}
    ldr r0, =$stack_start
    ldr r1, =$stack_top
    cmp ip, r0
    blo refuse
    cmp ip, r1
    bhi refuse
    $wipe
    pop {r0-r3}
    mov sp, ip
    bx lr
refuse:
    b violation_stack
