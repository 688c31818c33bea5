@ Comes before enter.s, except on ARMv6-M. An exception that interrupts a task uses that task's row as its record.
    tst lr, #4
    beq from_main_stack
    ldr r0, =$records
    ldr r1, [r0, #$current]
    mrs r3, ipsr
    str r3, [r1]
    add r2, r1, #12
    stm r2!, {r4-r11, lr}
    mrs r3, psp
    ldm r3, {r4-r11}
    stm r2, {r3-r11}
    ldr r4, [r0, #$mark]
    str r4, [r1, #-4]
    ldr r4, =$main_floor
    str r4, [r0, #$mark]
    str r1, [r0, #4]
    adds r1, r1, #12
    ldm r1, {r4-r11}
    ldm r3, {r0-r3}
    add ip, ip, #3
    bx ip
from_main_stack:
