@ Runs the handler at ip + 2 as the task whose row is r0 bytes into the table, and then ends the exception.
@ Until the state changes, another exception may arrive anywhere: it puts back all that it finds.
    ldr r3, =$state
    ldr r1, =$MPU_RNR
    ldr r2, [r1, #-4]           @ MPU_CTRL
    cbz r2, open
    $suspend
open:
    push {r2, r4-r11, lr}       @ the task could not be trusted to give these back
    if traps
    mrs r11, control
    end
    ldm r3, {r4-r10}
    push {r4-r11}
    if fpu
    sub sp, sp, #64
    ldr r4, [r1, #-16]          @ CPACR
    tst r4, #0xf00000
    beq saved
    vstm sp, {s16-s31}        @ this also fills a lazy frame, which the task's regions would close
saved:
    end
    if traps
    svc #$DROP                  @ comes back once the task has finished, with r1 and r3 as they were
    cpsid f
    end
    unless traps
    cpsid i
    $install
    movs r0, #$ENFORCING
    str r0, [r1, #-4]
    dsb #15
    isb #15
    cpsie i
    add ip, ip, #3
    blx ip
    cpsid f                     @ the return from the exception clears it
    ldr r0, =after_task
    ldm r0, {r0, r1, r3}
    str r0, [r1, #-4]
    dsb #15
    isb #15
    ldr sp, [r3, #$FRAMES]
    end
    if fpu
    ldr r4, [r1, #-16]
    tst r4, #0xf00000
    beq restored
    vldm sp, {s16-s31}
restored:
    add sp, sp, #64
    end
    pop {r0, r2, r6-r11}
    stm r3, {r0, r2, r6-r10}
    if traps
    mrs r4, control
    bfi r4, r11, #0, #1
    msr control, r4
    end
    cbz r0, loaded              @ it has preempted no task
    $load_regions
    if threads
    cbz r2, loaded              @ a thread has no step
    end
    ldm r2, {r3-r7}
    stm r1, {r3-r7}
loaded:
    pop {r2, r4-r11, lr}
    str r2, [r1, #-4]
    dsb #15
    bx lr
astray:
    b violation_stack
    unless traps
after_task:
    .word 0
    .word $MPU_RNR
    .word $state
    $constants
    end
