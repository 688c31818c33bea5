@ Mode mpu: runs the service at ip + 2 with the MPU off. For a task, it then returns through domain_close.
    .role service_entry
    .clobbers ip, lr
    push {r0-r3}                @ the MPU still shows that the task may write at sp
    ldr r0, =$MPU_CTRL
    ldr r1, [r0]
    cbz r1, open
    ldr r1, =$state
    ldrd r2, r3, [r1, #$State.FLOOR]
    cmp sp, r2
    blo astray
    cmp sp, r3
    bhi astray
    movs r2, #0
    str r2, [r0]
    dsb #15
    isb #15
    str lr, [r1, #$State.BACK]  @ not on the stack, where it would shift the arguments
    ldr lr, =domain_close+1
open:
    pop {r0-r3}
    add ip, ip, #3
    bx ip
astray:
    b violation_stack
