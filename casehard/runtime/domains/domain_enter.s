@ Runs the kernel's handler at ip + 2 with the MPU off. It keeps lr and sp, which such a handler may read.
@ From `located` on, r0 is the exception's frame, r2 what MPU_CTRL was, and r3 the state.
    .role domain_entry
    .clobbers r0-r11, ip, lr
    .include "macros.inc"

@ Has the core write the floating-point registers to a frame that is about to be closed to the task, or given up.
    .macro fill_lazy_frame done
    .if fpu
    tst lr, #0x10
    bne \done
    vmov r2, s0
\done:
    .endif
    .endm

    ldr r3, =$state
    ldr r1, =$MPU_RNR
    ldr r2, [r1, #$to_ctrl]
    cbz r2, open
    suspend_mpu
    .if threads
    tst lr, #4
    beq open
    mrs r0, psp
    ldr r1, [r3, #$State.TOP]
    cmp r0, r1
    bhi astray
    ldr r1, [r3, #$State.FLOOR]
    sub r1, r1, #${headroom - context_size}
    cmp r0, r1                  @ the kernel saves the other registers below the frame
    blo astray
    .endif
open:
    mov r0, sp
    tst lr, #4
    beq located
    mrs r0, psp
located:
    mrs r1, ipsr
    cmp r1, #11
    beq trap
    .if traps
    cmp r1, #3                  @ under PRIMASK, or from priority 0, an svc arrives as a HardFault
    bne kernel
    ldr r1, =$CFSR
    ldr r1, [r1]
    cbnz r1, kernel
    ldr r1, =$CFSR
    ldr r1, [r1, #${Scb.HFSR - Scb.CFSR}]
    lsls r1, r1, #1             @ HFSR.FORCED, with no fault to account for it
    bpl kernel
    ldr r1, [r0, #$Frame.PC]
    ldrb r1, [r1, #-1]
    cmp r1, #0xdf
    beq trap
    .endif
kernel:
    ldr r1, [r3, #$State.MODES]  @ one bit for each nested handler: whether the MPU was on
    lsls r1, r1, #1
    bfi r1, r2, #0, #1
    str r1, [r3, #$State.MODES]
    .if threads
    tst lr, #4
    beq recorded
    ldr r1, [r3, #$State.ROW]
    cbz r1, recorded
    ldr r1, [r1, #$row_slot]
    strd r0, r2, [r1, #$Slot.PSP]
    ldr r3, [r3, #$State.BACK]
    str r3, [r1, #$Slot.BACK]
    mrs r3, control
    str r3, [r1, #$Slot.CONTROL]
recorded:
    .endif
    mrs r1, ipsr
    subs r1, r1, #3
    cmp r1, #2
    bls fault
firmware:
    ldm r0, {r0-r3}
    add ip, ip, #3
    bx ip
astray:
    b violation_stack

@ An svc. The kernel's own goes to the firmware, and a task's only to a listed service.
trap:
    .if !traps
    cmp r2, #0
    beq kernel
    .else
    ldr r1, [r0, #$Frame.PC]
    ldrb r1, [r1, #-2]          @ the svc's number
    cbnz r2, ours
    cmp r1, #$DROP
    bne kernel
ours:
    ldr ip, =$CFSR
    mov r3, #0x40000000
    str r3, [ip, #${Scb.HFSR - Scb.CFSR}]  @ clears HFSR.FORCED
    ldr r3, =$state
    cmp r2, #0
    beq drop
    cmp r1, #$services
    bhs no_service
    ldr r2, =domain_services
    ldr r2, [r2, r1, lsl #2]
    .endif
    .if inline
    ldr r1, [r0, #$Frame.PC]
    cmp r1, r2                  @ only at its own site, where the service follows
    bne bad_call
    .endif
    .if numbered
    str r2, [r0, #$Frame.PC]
    ldr r1, [r0, #$Frame.XPSR]
    bic r1, r1, #0xfc00         @ an IT block of the caller must not reach into the service
    bic r1, r1, #0x6000000
    str r1, [r0, #$Frame.XPSR]
    .endif
    .if traps
    ldr r1, [r3, #$State.FLOOR]
    cmp r0, r1
    blo astray
    ldr r1, [r0, #$Frame.LR]
    str r1, [r3, #$State.BACK]
    ldr r1, =domain_close+1
    str r1, [r0, #$Frame.LR]
    mrs r1, control
    bic r1, r1, #1
    msr control, r1
    dsb #15                     @ Arm erratum 838869: no store may be buffered at an exception's return
    bx lr

@ Only thread mode can be unprivileged, so a handler's task runs there, while its interrupt stays active and keeps
@ its priority. The frame of the dispatcher's svc waits above the task's stack.
drop:
    .if !handlers
    b bad_call
no_service:
    .else
    mask_interrupts
    fill_lazy_frame basic_before_task
    push {r0, lr}
    ldr r1, =$MPU_RNR
    ldr ip, [r0, #$Frame.IP]
    ldr r0, [r0, #$Frame.R0]
    install_task
    ldr r5, =finished+1
    add r6, ip, #2
    mov r7, #0x1000000
    push {r0-r7}                @ a frame, with those as lr, pc and xPSR
    mrs r0, control
    orr r0, r0, #1
    msr control, r0
    movs r0, #$ENFORCING
    str r0, [r1, #$to_ctrl]
    dsb #15
    orr lr, lr, #0x18           @ to thread mode, from a basic frame
    bx lr
finished:
    svc #$FINISH
no_service:
    cmp r1, #$FINISH
    bne bad_call
    ldr r1, [r3, #$State.STEP]  @ a thread has none, and no dispatcher to go back to
    cmp r1, #0
    beq bad_call
    fill_lazy_frame basic_after_task
    ldr sp, [r3, #$State.FRAMES]
    pop {r0, lr}
    bx lr
    install_constants
    .endif
    .endif
bad_call:
    ldr lr, [r0, #$Frame.PC]
    b violation_call

@ The exact check. An unprivileged store that has faulted is made here if all of its bytes lie in one of the task's
@ ranges or, for the kernel, in an open system register. Other faults go to the firmware.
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
    ldr r3, [r1, #${Scb.BFAR - Scb.CFSR}]
    lsrs r3, r3, #20
    cmp r3, #0xe00
    bne firmware
decode:
    ldr r1, [r0, #$Frame.PC]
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
    ldr lr, [r0, #$Frame.PC]
    b violation_store
emulate:
    ldr r3, [r0, #$Frame.XPSR]
    tst r3, #0xfc00             @ in an IT block, which the pass leaves no store in, the rest would slip by one
    bne bad_store
    sub sp, sp, #16             @ the interrupted registers, by their numbers
    push {r4-r11}
    ldm r0, {r4-r9}
    push {r4-r7}
    movs r4, #0
    strd r8, r4, [sp, #${4 * IP}]
    strd r9, r4, [sp, #${4 * LR}]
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
    ldr r1, [r1, #$State.ROW]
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
    str r3, [r1, #${Scb.HFSR - Scb.CFSR}]
    ldr r2, [r0, #$Frame.PC]
    adds r2, r2, #4
    str r2, [r0, #$Frame.PC]
    add sp, sp, #16
    pop {r4-r11}
    add sp, sp, #16
    b domain_leave
open_registers:
    .irp start end, OPEN_WINDOWS
    .word \start
    .word \end
    .endr
    .word 0
    .word 0
