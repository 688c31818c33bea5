@ A part of domain_enter. Only thread mode can be unprivileged, so a handler's task runs there, while its
@ interrupt stays active and keeps its priority. The frame of the dispatcher's svc waits above the task's stack.
drop:
    unless handlers
    b bad_call
no_service:
    end
    if handlers
    $mask
    $flush_lazy_frame
    push {r0, lr}
    ldr r1, =$MPU_RNR
    ldr ip, [r0, #16]
    ldr r0, [r0]
    $install
    ldr r5, =finished+1
    add r6, ip, #2
    mov r7, #0x1000000
    push {r0-r7}                @ a frame, with those as lr, pc and xPSR
    mrs r0, control
    orr r0, r0, #1
    msr control, r0
    movs r0, #$ENFORCING
    str r0, [r1, #-4]
    dsb #15
    orr lr, lr, #0x18           @ to thread mode, from a basic frame
    bx lr
finished:
    svc #$FINISH
no_service:
    cmp r1, #$FINISH
    bne bad_call
    ldr r1, [r3, #$STEP]        @ a thread has none, and no dispatcher to go back to
    cmp r1, #0
    beq bad_call
    $flush_lazy_frame
    ldr sp, [r3, #$FRAMES]
    pop {r0, lr}
    bx lr
    $constants
    end
