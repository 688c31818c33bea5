@ restart.s where there are tasks: only thread code on the main stack may give that stack up.
    push {r0-r3}
    mrs r0, ipsr
    cmp r0, #0
    bne refuse
    mrs r0, control
    lsls r0, r0, #30
    bmi refuse
    ldr r1, =$main_top
    ldr r0, =$first_sp
    cmp ip, r0
    bne as_given
    mov ip, r1
as_given:
    ldr r0, =$main_floor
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
