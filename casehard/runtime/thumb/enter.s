@ Copies the interrupted registers to a protected Record, then runs the handler at ip + 2.
@ Until a record is current, lr and sp are as the core left them, so that an exception which
@ arrives in between can find this one's frame and protect it too. Nothing is masked.
    .role exception_entry
    .parameters records, records_end, stack_start, one_frame=0
    .clobbers r0-r11, ip
    .include "macros.inc"
    require_plain_frame lr, refuse
    require_usual_frame_size r0, refuse
    .if checks || has_msplim    @ if the core could not push the frame, what lies there is the attacker's
    ldr r0, =$CFSR
    ldr r0, [r0]
    ldr r1, =0x00101010         @ STKOF, STKERR and MSTKERR
    tst r0, r1
    bne too_deep
    .endif

    .if has_tasks               @ an exception that interrupts a task uses that task's row as its record
    tst lr, #4
    beq from_main_stack
    ldr r0, =$records_start
    ldr r1, [r0, #${to_table + Table.CURRENT}]
    mrs r3, ipsr
    str r3, [r1, #$Record.EXCEPTION]
    add r2, r1, #$Record.R4
    stm r2!, {r4-r11, lr}
    mrs r3, psp
    ldm r3, {r4-r11}
    stm r2, {r3-r11}
    ldr r4, [r0, #${to_table + Table.STACK_LIMIT}]
    str r4, [r1, #$Record.STACK_LIMIT]
    ldr r4, =$main_floor
    str r4, [r0, #${to_table + Table.STACK_LIMIT}]
    str r1, [r0, #$Header.CURRENT]
    adds r1, r1, #$Record.R4
    ldm r1, {r4-r11}
    ldm r3, {r0-r3}
    add ip, ip, #3
    bx ip
from_main_stack:
    ldr r0, =$main_floor
    .else
    ldr r0, =$stack_start
    .endif
    cmp sp, r0                  @ a stacking fault of lower priority may still be waiting
    blo too_deep
    ldr r0, =$records
    ldrd r1, r2, [r0, #$Header.FREE]  @ the new record, and the current one
    .if has_tasks
    adds r1, r1, #${-Record.STACK_LIMIT}
    .endif
    ldr r3, =${records_end - Record.SIZE}
    cmp r1, r3
    bhi refuse
    add r3, r1, #$Record.COPIES
    str r3, [r0, #$Header.FREE]
    add r3, r1, #$Record.R4
    stm r3, {r4-r11, lr}
    mrs r3, ipsr
    strd r3, r2, [r1, #$Record.EXCEPTION]
    ldr r2, [r2, #$Record.EXCEPTION]  @ the innermost exception whose frame is safe
    mov r3, lr
    mov r4, sp
    add r5, r1, #$Record.COPIES
frame:                          @ r3 is its EXC_RETURN, and r5 where its copy goes
    tst r3, #4
    beq located
    mrs r4, psp
located:
    ldr r6, =${records_end - Copy.SIZE}
    cmp r5, r6
    bhi refuse
    add r6, r5, #$Copy.SIZE
    str r6, [r0, #$Header.FREE]
    stm r5!, {r4}
    ldm r4!, {r8-r11}
    stm r5!, {r8-r11}
    ldm r4!, {r8-r11}           @ ip, lr, pc, xPSR
    stm r5!, {r8-r11}
    .if one_frame               @ external handlers have no record
    b saved
    .endif
    ubfx r6, r11, #0, #9        @ the exception that was interrupted
    cbz r6, saved
    .if has_tasks               @ a task's frame is the last: a forged one behind it would hide a change of psp
    tst r3, #4
    bne refuse
    .endif
    cmp r6, r2
    beq saved
    tst r3, #0x10
    bne basic
    adds r4, r4, #$Frame.FLOATING_POINT_SIZE
basic:
    ubfx r6, r11, #9, #1        @ padding
    add r4, r4, r6, lsl #2
    mov r3, r9
    b frame
saved:
    str r5, [r1, #$Record.END]
    save_stack_limit r1
    str r1, [r0, #$Header.CURRENT]
    ldr r0, [r1, #$Record.SP]
    adds r1, r1, #$Record.R4
    ldm r1, {r4-r11}
    ldm r0, {r0-r3}
    add ip, ip, #3
    bx ip
too_deep:
    b violation_stack
refuse:
    b violation_context
