@ A new task starts here, with its entry in ip. Both that and where it returns to are checked like any call.
    push {r0, lr}
    bl check_ip
    pop {r2, r3}                @ r0 and r1 hold its result
    mov ip, r3
    bl check_ip
    b violation_context
