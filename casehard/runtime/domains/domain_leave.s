@ Ends a handler of the kernel, with EXC_RETURN in lr. The MPU is as the handler found it, or that of another thread.
    .role domain_exit
    .clobbers r0-r11, ip
    .include "macros.inc"
    mask_interrupts
    ldr r3, =$state
    ldr r1, =$MPU_RNR
    ldr r0, [r3, #$State.MODES]
    lsrs r2, r0, #1
    str r2, [r3, #$State.MODES]
    and r0, r0, #1
    add ip, r0, r0, lsl #1      @ ENFORCING, or zero
    .if threads
    tst lr, #4
    bne thread
    .endif
resume:
    str ip, [r1, #$to_ctrl]
    dsb #15
    bx lr

@ The stack tells which thread resumes. It starts at its entry, or goes on where it was left.
    .if threads
thread:
    mrs r0, psp
    ldr r2, [r3, #$State.ROW]
    cbz r2, switched
    ldr r2, [r2, #$row_slot]
    ldr r2, [r2, #$Slot.PSP]
    cmp r0, r2
    beq resume
switched:
    push {r4-r11}
    ldr r4, =domain_rows+$RowHeader.SIZE
    movs r5, #$threads
search:
    ldrd r6, r7, [r4, #$row_start]
    cmp r0, r6
    blo next
    cmp r0, r7
    blo found
next:
    add r4, r4, #$row_size
    subs r5, r5, #1
    bne search
unknown:
    b violation_context
found:
    ldrd r7, r8, [r4, #$row_top]
    ldr r2, [r0, #$Frame.PC]
    bic r2, r2, #1
    cmp r2, r8
    beq fresh
    ldr r2, [r4, #$row_slot]
    ldm r2, {r5, r8, r9, r11}
    cmp r0, r5
    bne unknown
    mov ip, r8
    b known
fresh:
    ldr ip, [r4, #$row_control]
    and r9, ip, #1
    sub r2, r7, #$Frame.SIZE
    cmp r0, r2
    bls known
    msr psp, r2                 @ the first frame moves down, into the part of the stack that regions can open
    ldm r0!, {r5, r8, r10, r11}
    stm r2!, {r5, r8, r10, r11}
    ldm r0!, {r5, r8, r10, r11}
    stm r2!, {r5, r8, r10, r11}
known:
    .if traps
    mrs r0, control
    bfi r0, r9, #0, #1
    msr control, r0
    .endif
    mov r0, r4
    movs r2, #0
    add r6, r6, #$headroom
    ldr r8, =$landing_end
    stm r3, {r0, r2, r6-r8, r11}
    load_regions
    pop {r4-r11}
    ldr r2, =$landing_end
    cmp sp, r2                  @ no live frame may lie in the landing, or below it
    blo too_deep
    mov sp, r2
    b resume
too_deep:
    b violation_stack
    .endif
