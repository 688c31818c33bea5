@ Compares the frames of the current record with the stack, restores r4-r11, and ends the exception.
    .role exception_exit
    .parameters records
    .clobbers r0-r11, ip, lr
    .include "macros.inc"
    .include "switching.inc"
    require_usual_frame_size r1, violation_context

@ A record that lies in a row has a quick way out for the usual case: the same task or another one resumes with an
@ unchanged frame, and no stack has grown. For all else, it is copied to where `switch_records` wants it.
    .if has_tasks
    ldr ip, =$records_start
    ldr r1, [ip, #$Header.CURRENT]
    ldr r2, [ip, #${to_table + Table.CURRENT}]
    cmp r1, r2
    bne in_the_records
    addw r2, ip, #${to_table + Table.STASH}
    stm r2, {r0, r4-r11}
    ldrd r2, r4, [r1, #$Record.EXC_RETURN]
    and r0, r0, #0x14           @ the stack, and the kind of frame
    eor lr, r2, r0
    ldr r5, [ip, #${to_table + Table.STACK_LIMIT}]
    ldr r6, =$main_floor
    cmp r5, r6
    blo unusual
    ldr r5, [r1, #$Record.STACK_LIMIT]
    .if may_overrun_main
    ldr r6, [r1, #$Row.FLOOR]
    cmp r5, r6
    blo unusual
    .endif
    mrs r3, psp
    cmp r3, r4
    beq owner
    ldr r6, [r1, #$Row.STACK_LIMIT]
    subs r4, r4, #4             @ the shadow of this word will say which row has the record
    cmp r4, r6
    blo unusual
    cmp r5, r6
    blo unusual
    ldr r6, =$distance
    ldr r7, [r1, #$Row.HINT]
    str r7, [r4, r6]
    ldr r4, =${area_start + 4}
    subs r4, r3, r4
    ldr r5, =${area_end - Frame.SIZE - (area_start + 4)}
    cmp r4, r5
    bhi unusual
    adds r6, r6, r3
    ldr r4, [r6, #-4]           @ the hint below the new frame
    cmp r4, #${4 * row_count}
    bhs unusual
    bic r4, r4, #3
    movs r5, #${Row.SIZE / 4}
    ldr r1, =$rows
    mla r1, r4, r5, r1
    ldrd r2, r4, [r1, #$Record.EXC_RETURN]
    cmp r4, r3
    bne unusual
    ldr r5, [r1, #$Row.STACK_LIMIT]
owner:
    cmp r2, lr
    bne unusual
    add r2, ip, #$Header.THREAD_MODE  @ from here on, an exception in between protects the frame and psp itself
    str r2, [ip, #$Header.CURRENT]
    mrs r0, psp
    cmp r0, r3
    bne unusual
    add r0, r1, #$Record.R0
    .rept 2
    ldm r3!, {r2, r4, r6, r7}
    ldm r0!, {r8-r11}
    .irp found kept, r2 r8, r4 r9, r6 r10, r7 r11
    cmp \found, \kept
    bne unusual
    .endr
    .endr
    str r1, [ip, #${to_table + Table.CURRENT}]
    str r5, [ip, #${to_table + Table.STACK_LIMIT}]
    adds r1, r1, #$Record.R4
    ldm r1, {r4-r11}
    exception_return
unusual:
    ldr r2, [ip, #${to_table + Table.CURRENT}]
    str r2, [ip, #$Header.CURRENT]
    add r1, ip, #${Header.SIZE - Record.STACK_LIMIT}
    add r0, r1, #$Record.SIZE
    str r0, [ip, #$Header.FREE]
    subs r2, r2, #${-Record.STACK_LIMIT}
    subs r3, r1, #${-Record.STACK_LIMIT}
    copy r2, r3, Record.SIZE - Record.STACK_LIMIT
    add r2, ip, #$Header.THREAD_MODE
    strd r2, r0, [r1, #$Record.PREVIOUS]
    str r1, [ip, #$Header.CURRENT]
    addw r2, ip, #${to_table + Table.STASH}
    ldm r2, {r0, r4-r11}
in_the_records:
    switch_records
    .endif

    ldr r0, =$records
    ldr r1, [r0, #$Header.CURRENT]
    ldr lr, [r1, #$Record.EXC_RETURN]
    ldrd r2, r3, [r1, #$Record.EXCEPTION]
    str r3, [r0, #$Header.CURRENT]
    add ip, r1, #$Record.COPIES
    ldr r4, [ip, #$Copy.ADDRESS]
    mrs r3, ipsr                @ the record must be this exception's, and its frame the one that the core will pop
    cmp r2, r3
    bne refuse
    compare_with_popped_frame
    bne refuse
    .if has_tasks
    mov r2, r8
    .endif
    ldr r5, [ip, #${Copy.FRAME + Frame.PC}]
    cmp r2, #11                 @ SVCall
    bne not_a_call
    ldrb r3, [r5, #-1]          @ a system call may return results in r0-r3
    cmp r3, #0xdf
    bne compare
    ldm r4, {r5-r8}
    add r3, ip, #$Copy.FRAME
    stm r3, {r5-r8}
    b compare
not_a_call:
    subs r2, r2, #3             @ a fault may step over an instruction that no proof relies on
    cmp r2, #3
    bhi compare
    ldr r6, [r4, #$Frame.PC]
    subs r7, r6, r5
    beq compare
    ldr r2, [ip, #${Copy.FRAME + Frame.XPSR}]  @ outside an IT block:
    ldr r3, =0x0600fc00
    tst r2, r3
    bne refuse
    ldrh r2, [r5]
    lsrs r3, r2, #8
    subs r3, r3, #0x50          @ a 16-bit load or store through r0-r7,
    cmp r3, #0x40
    blo step
    cmp r3, #0x6e               @ a bkpt, which may also be given a result,
    bne not_a_breakpoint
    ldr r3, [r4, #$Frame.R0]
    str r3, [ip, #$Copy.FRAME]
    b step
not_a_breakpoint:
    sub r3, r2, #0xde00         @ a udf that does not end its path,
    cmp r3, #0xfe
    blo step
    subs r7, r7, #2
    sub r3, r2, #0xfb00         @ or a division
    bic r3, r3, #0x2f
    cmp r3, #0x90
    bne refuse
step:
    cmp r7, #2
    bne refuse
    str r6, [ip, #${Copy.FRAME + Frame.PC}]
compare:
    ldr r4, [ip], #$Copy.FRAME
    add r2, ip, #$Frame.SIZE
half:
    ldm r4!, {r3, r5, r6, r7}
    ldm ip!, {r8-r11}
    cmp r3, r8
    bne refuse
    cmp r5, r9
    bne refuse
    cmp r6, r10
    bne refuse
    cmp r7, r11
    bne refuse
    cmp ip, r2
    blo half
    ldr r3, [r1, #$Record.END]
    cmp ip, r3
    blo compare
    restore_stack_limit
    add r2, r1, #$Record.R4
    ldm r2, {r4-r11}
    .if has_tasks
    subs r1, r1, #${-Record.STACK_LIMIT}
    .endif
    str r1, [r0, #$Header.FREE]
    exception_return
refuse:
    ldr lr, [r1, #$Record.PC]
    b violation_context
