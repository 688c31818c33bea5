@ Compares the frames of the current record with the stack, restores r4-r11, and ends the exception.
    .role exception_exit
    .parameters records, final_faults=0
    .clobbers r0-r11, ip, lr
    .include "../thumb/macros.inc"
    .include "../thumb/switching.inc"
    .if has_tasks
    switch_records
    .endif
    ldr r0, =$records
    ldr r1, [r0, #$Header.CURRENT]
    ldr r2, [r1, #$Record.EXC_RETURN]
    mov lr, r2
    movs r4, r1
    ldm r4!, {r2, r3}
    str r3, [r0, #$Header.CURRENT]
    mrs r3, ipsr                @ the record must be this exception's, and its frame the one that the core will pop
    cmp r2, r3
    bne refuse
    ldr r4, [r1, #$Record.SP]
    compare_with_popped_frame
    bne refuse
    .if has_tasks
    mov r2, r8
    .endif
    ldr r5, [r1, #$Record.PC]
    cmp r2, #11                 @ SVCall
    bne not_a_call
    subs r5, r5, #2             @ a system call may return results in r0-r3
    ldrb r3, [r5, #1]
    cmp r3, #0xdf
    bne compare
    movs r3, #$Record.R0
    adds r3, r3, r1
    ldm r4!, {r2, r5-r7}
    stm r3!, {r2, r5-r7}
    b compare
not_a_call:
    cmp r2, #3                  @ HardFault
    bne compare
    .if final_faults            @ the core may have failed to push the frame
    b refuse
    .endif
    ldr r6, [r4, #$Frame.PC]    @ it may step over an instruction that no proof relies on:
    subs r7, r6, r5
    beq compare
    cmp r7, #2
    bne refuse
    subs r5, r5, #2
    ldrh r2, [r5, #2]
    lsrs r3, r2, #8
    cmp r3, #0xbe               @ a bkpt, which may also be given a result,
    bne not_a_breakpoint
    ldm r4, {r4}
    str r4, [r1, #$Record.R0]
    b step
not_a_breakpoint:
    cmp r3, #0xde               @ a udf that does not end its path,
    bne not_undefined
    uxtb r2, r2
    cmp r2, #0xfe
    blo step
refuse:
    ldr r1, [r1, #$Record.PC]
    mov lr, r1
    stop_at violation_context
not_undefined:
    subs r3, r3, #0x60          @ or a load or store at offset 0 from r0-r7
    cmp r3, #0x30
    bhs refuse
    lsls r2, r2, #21
    lsrs r2, r2, #27
    bne refuse
step:
    str r6, [r1, #$Record.PC]
compare:
    ldr r2, [r1, #$Record.END]
    mov ip, r2
    movs r2, #$Record.COPIES
    adds r2, r2, r1
frame:
    ldm r2!, {r3}
    movs r0, #$Frame.SIZE
    adds r0, r0, r2
pair:
    ldm r3!, {r4, r5}
    ldm r2!, {r6, r7}
    cmp r4, r6
    bne refuse
    cmp r5, r7
    bne refuse
    cmp r2, r0
    blo pair
    cmp r2, ip
    blo frame
    restore_stack_limit
    movs r2, #$Record.R8
    adds r2, r2, r1
    ldm r2!, {r4-r7}
    mov r8, r4
    mov r9, r5
    mov r10, r6
    mov r11, r7
    subs r2, r2, #${Record.EXC_RETURN - Record.R4}
    ldm r2!, {r4-r7}
    ldr r0, =$records
    .if has_tasks
    subs r1, r1, #${-Record.STACK_LIMIT}
    .endif
    stm r0!, {r1}
    bx lr
