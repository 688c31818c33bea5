@ Runs the handler at ip + 2 as the task whose row is r0 bytes into the table, and then ends the exception.
@ Until the state changes, another exception may arrive anywhere: it puts back all that it finds.
    .role domain_dispatch
    .clobbers r0-r11, ip, lr
    .include "macros.inc"
    ldr r3, =$state
    ldr r1, =$MPU_RNR
    ldr r2, [r1, #$to_ctrl]
    cbz r2, open
    suspend_mpu
open:
    push {r2, r4-r11, lr}       @ the task could not be trusted to give these back
    .if traps
    mrs r11, control
    .endif
    ldm r3, {r4-r10}
    push {r4-r11}
    .if fpu
    sub sp, sp, #64
    ldr r4, [r1, #$to_cpacr]
    tst r4, #0xf00000
    beq saved
    vstm sp, {s16-s31}          @ this also fills a lazy frame, which the task's regions would close
saved:
    .endif
    .if traps
    svc #$DROP                  @ comes back once the task has finished, with r1 and r3 as they were
    cpsid f
    .else
    cpsid i
    install_task
    movs r0, #$ENFORCING
    str r0, [r1, #$to_ctrl]
    dsb #15
    isb #15
    cpsie i
    add ip, ip, #3
    blx ip
    cpsid f                     @ the return from the exception clears it
    ldr r0, =after_task
    ldm r0, {r0, r1, r3}
    str r0, [r1, #$to_ctrl]
    dsb #15
    isb #15
    ldr sp, [r3, #$State.FRAMES]
    .endif
    .if fpu
    ldr r4, [r1, #$to_cpacr]
    tst r4, #0xf00000
    beq restored
    vldm sp, {s16-s31}
restored:
    add sp, sp, #64
    .endif
    pop {r0, r2, r6-r11}
    stm r3, {r0, r2, r6-r10}
    .if traps
    mrs r4, control
    bfi r4, r11, #0, #1
    msr control, r4
    .endif
    cbz r0, loaded              @ it has preempted no task
    load_regions
    .if threads
    cbz r2, loaded              @ a thread has no step
    .endif
    ldm r2, {r3-r7}
    stm r1, {r3-r7}
loaded:
    pop {r2, r4-r11, lr}
    str r2, [r1, #$to_ctrl]
    dsb #15
    bx lr
astray:
    b violation_stack
    .if !traps
after_task:
    .word 0
    .word $MPU_RNR
    .word $state
    install_constants
    .endif
