@ Runs before a fault handler, which is at ip + 2. An MPU fault is a violation. An unprivileged
@ store to a system register is made here if the register is open, and is a violation if not.
    .role fault_filter
    .parameters enable_words    @ how much of NVIC_ISER is open
    .clobbers r0-r3, ip
    .requires !checks && enable_words >= 0 && enable_words <= 16
    .include "macros.inc"
    require_plain_frame lr, odd_frame
    mrs r0, ipsr
    ldr r1, =$CFSR
    ldr r2, [r1]
    subs r3, r0, #3
    mov r0, sp
    tst lr, #4
    beq located
    mrs r0, psp
located:
    cmp r3, #1                  @ MemManage, whatever a handler in between did to its status
    beq protection
    cmp r3, #2
    bls fault
    movs r2, #0
fault:
    .if has_msplim
    tst r2, #0x100000           @ STKOF
    bne too_deep
    .endif
    lsls r3, r2, #24
    bne protection
    and r2, r2, #0x8200         @ a precise bus fault, with its address
    cmp r2, #0x8200
    bne firmware
    ldr r3, [r1, #${Scb.BFAR - Scb.CFSR}]
    lsrs r2, r3, #20
    cmp r2, #0xe00
    bne firmware
    ldr r2, [r0, #$Frame.PC]
    ldrh r1, [r2, #2]           @ the two halves of the instruction
    ldrh r2, [r2]
    orr r2, r2, r1, lsl #16
    ldr r1, =0x0f00fe80
    ands r1, r1, r2
    eor r1, r1, #0x0e000000
    cmp r1, #0xf800             @ strt, strht or strbt, or such a load
    beq unprivileged
firmware:
    ldm r0, {r0-r3}
    add ip, ip, #3
    bx ip
protection:
    tst r2, #0x30               @ the core could not push its frame
    beq refuse
too_deep:
    b violation_stack
odd_frame:                      @ a conditional branch would not reach far flash
    b violation_context
refuse:
    ldr lr, [r0, #$Frame.PC]
    b violation_store
unprivileged:
    tst r2, #0x10               @ a load, so the probe before an exclusive store
    bne refuse
    ldr r1, [r0, #$Frame.XPSR]
    ldr ip, =0x0600fc00         @ in an IT block
    tst r1, ip
    bne refuse
    ldr r1, =open_registers
window:
    ldr ip, [r1], #8
    cmp r3, ip
    blo refuse
    ldr ip, [r1, #-4]           @ its end
    cmp r3, ip
    bhs window
    lsrs r1, r2, #28            @ the register to store
    cmp r1, #4
    blo stacked
    cmp r1, #12
    blo live
    lsrs r1, r1, #1
    subs r1, r1, #2
stacked:
    ldr ip, [r0, r1, lsl #2]
    b store
live:
    .irp number, 4, 5, 6, 7, 8, 9, 10
    mov ip, r\number
    cmp r1, #\number
    beq store
    .endr
    mov ip, r11
store:
    tst r2, #0x60
    bne wider
    strb ip, [r3]
    b done
wider:
    tst r3, #1
    bne refuse
    tst r2, #0x40
    bne whole
    strh ip, [r3]
    b done
whole:
    tst r3, #2
    bne refuse
    str ip, [r3]
done:
    ldr r1, =$CFSR
    mov r2, #0x8200
    str r2, [r1]
    mov r2, #0x40000000         @ HFSR.FORCED
    str r2, [r1, #${Scb.HFSR - Scb.CFSR}]
    ldr r2, [r0, #$Frame.PC]
    adds r2, r2, #4
    str r2, [r0, #$Frame.PC]
    exception_return
open_registers:
    .irp start end, INDEXED_REGISTERS
    .word \start
    .word \end
    .if \end == INTERRUPT_ENABLES.START
    .word $INTERRUPT_ENABLES.START
    .word ${INTERRUPT_ENABLES.START + 4 * enable_words}
    .endif
    .endr
    .word 0xffffffff
