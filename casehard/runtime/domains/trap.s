@ A part of domain_enter: an svc. The kernel's own goes to the firmware, and a task's only to a listed service.
trap:
    unless traps
    cmp r2, #0
    beq kernel
    end
    if traps
    ldr r1, [r0, #24]
    ldrb r1, [r1, #-2]
    cbnz r2, ours
    cmp r1, #$DROP
    bne kernel
ours:
    ldr ip, =$CFSR
    mov r3, #0x40000000
    str r3, [ip, #4]            @ clears HFSR.FORCED
    ldr r3, =$state
    cmp r2, #0
    beq drop
    cmp r1, #$services
    bhs no_service
    ldr r2, =domain_services
    ldr r2, [r2, r1, lsl #2]
    end
    if inline
    ldr r1, [r0, #24]
    cmp r1, r2                  @ only at its own site, where the service follows
    bne bad_call
    end
    if numbered
    str r2, [r0, #24]
    ldr r1, [r0, #28]
    bic r1, r1, #0xfc00         @ an IT block of the caller must not reach into the service
    bic r1, r1, #0x6000000
    str r1, [r0, #28]
    end
    if traps
    ldr r1, [r3, #$FLOOR]
    cmp r0, r1
    blo astray
    ldr r1, [r0, #20]
    str r1, [r3, #$BACK]
    ldr r1, =domain_close+1
    str r1, [r0, #20]
    mrs r1, control
    bic r1, r1, #1
    msr control, r1
    bx lr
    $drop
    end
bad_call:
    ldr lr, [r0, #24]
    b violation_call
