@ A new task starts here, with its entry in ip. Both that and where it returns to are checked like any call.
    push {r0, lr}
    bl check_ip
    pop {r0, r1}
    mov ip, r1
    bl check_ip
    b violation_context
