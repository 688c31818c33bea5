@ A part of domain_enter: the exact check. An unprivileged store that has faulted is made here if all of its bytes
@ lie in one of the task's ranges or, for the kernel, in an open system register. Other faults go to the firmware.
fault:
    ldr r1, =$CFSR
    ldr r3, [r1]
    cbz r2, bus
    tst r3, #0x38               @ the core could not push or pop a frame
    bne astray
    tst r3, #1                  @ an instruction fetch
    bne bad_call
    tst r3, #2
    bne decode
    mrs r1, ipsr
    cmp r1, #4                  @ MemManage, whatever a handler in between did to its status
    beq decode
    ldr r1, =$CFSR
bus:
    and r3, r3, #0x8200         @ a precise bus fault, with its address
    cmp r3, #0x8200
    bne firmware
    ldr r3, [r1, #16]
    lsrs r3, r3, #20
    cmp r3, #0xe00
    bne firmware
decode:
    ldr r1, [r0, #24]
    ldrh r3, [r1, #2]
    ldrh r1, [r1]
    orr r1, r1, r3, lsl #16
    ldr r3, =0x0f00ff90
    ands r3, r3, r1
    eor r3, r3, #0x0e000000
    cmp r3, #0xf800             @ strt, strht or strbt
    beq emulate
    cmp r2, #0
    beq firmware
bad_store:
    ldr lr, [r0, #24]
    b violation_store
emulate:
    ldr r3, [r0, #28]
    tst r3, #0xfc00             @ in an IT block, which the pass leaves no store in, the rest would slip by one
    bne bad_store
    sub sp, sp, #16             @ the interrupted registers, by their numbers
    push {r4-r11}
    ldm r0, {r4-r9}
    push {r4-r7}
    movs r4, #0
    strd r8, r4, [sp, #48]
    strd r9, r4, [sp, #56]
    and r4, r1, #15
    ldr r4, [sp, r4, lsl #2]
    ubfx r3, r1, #16, #8
    adds r4, r4, r3             @ the address
    lsrs r3, r1, #28
    ldr r5, [sp, r3, lsl #2]    @ the value
    ubfx r3, r1, #5, #2
    movs r6, #1
    lsls r6, r6, r3             @ the size
    adds r7, r4, r6
    bhs bad_store
    ldr r1, =open_registers
    cbz r2, window
    ldr r1, =$state
    ldr r1, [r1, #$ROW]
    ldr r1, [r1, #$row_windows]
window:
    ldm r1!, {r2, r3}
    cmp r3, #0
    beq bad_store
    cmp r4, r2
    blo window
    cmp r7, r3
    bhi window
    subs r3, r6, #1
    tst r4, r3
    beq aligned
    lsrs r3, r4, #29            @ in a device, an unaligned store would fault again, and lock the core up
    cmp r3, #2
    beq bad_store
    cmp r3, #5
    bhs bad_store
aligned:
    cmp r6, #2
    bhi whole
    beq half
    strb r5, [r4]
    b stored
half:
    strh r5, [r4]
    b stored
whole:
    str r5, [r4]
stored:
    ldr r1, =$CFSR
    movw r2, #0x8282
    mov r3, #0x40000000
    str r2, [r1]
    str r3, [r1, #4]
    ldr r2, [r0, #24]
    adds r2, r2, #4
    str r2, [r0, #24]
    add sp, sp, #16
    pop {r4-r11}
    add sp, sp, #16
    b domain_leave
open_registers:
    $open_registers
    .word 0
    .word 0
