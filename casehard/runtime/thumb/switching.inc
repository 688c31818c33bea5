@ The steps with which `leave` switches tasks. They are ARMv6-M code, and serve every core.
    .equ may_overrun_main, area_end > main_top && !knows_stacks

@ Copies a number of bytes through r4 and the registers after it, and advances both pointers.
    .macro copy source, destination, size
    .set step, 32
    .if armv6m
    .set step, 16
    .endif
    .rept (\size + step - 1) / step
    .set last, 3 + min(step, \size - \+ * step) / 4
    ldm \source!, {r4-r$last}
    stm \destination!, {r4-r$last}
    .endr
    .endm

@ If the outermost handler goes back to another frame, its record moves to the row of the current task, and is replaced
@ by the record of the task that owns that frame. `leave` then compares as usual. r0 has the bits of EXC_RETURN that
@ the firmware changed. The exception that made the record is left in r8.
    .macro switch_records
    ldr r1, =$records_start
    ldr r1, [r1, #$Header.CURRENT]
    ldr r2, [r1, #$Record.EXC_RETURN]
    lsls r3, r2, #28
    bpl unswitched
    movs r3, #0x14              @ the stack, and the kind of frame
    ands r0, r0, r3
    eors r2, r2, r0
    lsls r3, r2, #29
    mov r3, sp
    bpl chosen
    mrs r3, psp
chosen:
    ldr r0, [r1, #$Record.SP]
    cmp r0, r3
    bne suspend
unswitched:
    .if may_overrun_main        @ then the handler has overwritten that task's shadow
    ldr r2, [r1, #$Record.EXC_RETURN]
    lsls r2, r2, #28
    bpl nested
    ldr r2, =$table_start
    ldr r2, [r2, #$Table.CURRENT]
    ldr r2, [r2, #$Row.FLOOR]
    subs r3, r1, #${-Record.STACK_LIMIT}
    ldm r3, {r3}
    cmp r3, r2
    bhs nested
    b violation_stack
nested:
    .endif
    mrs r2, ipsr
    mov r8, r2
    b restore
suspend:
    ldr r0, =${table_start + Table.STASH}
    .if armv6m
    stm r0!, {r2-r7}
    .else
    stm r0!, {r2-r11}
    .endif
    ldr r0, =$table_start
    ldr r2, [r0, #$Table.IS_STALE]
    cmp r2, #0
    beq cleared
    movs r4, #0                 @ the tasks' rows are still those from before the reset
    ldr r2, =${rows + Row.SIZE}
    ldr r3, =$rows_end
clear_rows:
    stm r2!, {r4}
    cmp r2, r3
    blo clear_rows
    str r4, [r0, #$Table.IS_STALE]
cleared:
    ldr r2, [r0, #$Table.CURRENT]
    movs r3, r1
    copy r3, r2, Record.SIZE
    subs r2, r2, #$Record.SIZE
    ldr r4, [r1, #$Record.SP]
    subs r4, r4, #4             @ the shadow of this word will say which row has the record
    subs r5, r1, #${-Record.STACK_LIMIT}
    ldm r5, {r5}
    cmp r4, r5
    bhs lowest
    movs r5, r4
lowest:
    ldr r6, [r2, #$Row.FLOOR]
    cmp r5, r6
    blo overflow
    ldr r6, =$distance
    ldr r7, [r2, #$Row.HINT]
    str r7, [r4, r6]
    ldr r6, [r2, #$Row.STACK_LIMIT]
    cmp r5, r6
    bhs suspended
    str r5, [r2, #$Row.STACK_LIMIT]
    bl claim
suspended:
    ldr r6, [r0, #$Table.STASHED_EXC_RETURN]
    ldr r7, [r0, #$Table.STASHED_SP]
    ldr r2, =$rows
    lsls r4, r6, #29
    bpl candidate
    ldr r4, =${area_start + 4}
    cmp r7, r4
    blo unknown
    ldr r4, =${area_end - Frame.SIZE}
    cmp r7, r4
    bhi unknown
    ldr r4, =${distance - 4}
    ldr r4, [r4, r7]
    lsrs r4, r4, #2
    cmp r4, #$row_count
    bhs fresh
    movs r5, #$Row.SIZE
    muls r4, r5, r4
    adds r2, r2, r4
candidate:
    ldr r4, [r2, #$Record.SP]
    cmp r4, r7
    bne fresh
    ldr r4, [r2, #$Record.PC]   @ another pc or lr: the row may be a deleted task's
    ldr r5, [r7, #$Frame.PC]
    cmp r4, r5
    bne fresh
    ldr r4, [r2, #$Record.LR]
    ldr r5, [r7, #$Frame.LR]
    cmp r4, r5
    bne fresh
    ldr r4, [r2, #$Record.EXC_RETURN]
    cmp r4, r6
    bne unknown
    str r2, [r0, #$Table.CURRENT]
    ldr r4, [r2, #$Row.STACK_LIMIT]
    subs r3, r1, #${-Record.STACK_LIMIT}
    stm r3!, {r4}
    ldm r2!, {r0, r4, r5}
    adds r3, r3, #$Record.R4
    copy r2, r3, Record.SIZE - Record.R4
    mov r8, r0
    b restore
overflow:
    b violation_stack
unknown:
    stop_at violation_context

@ The frame at r7 is no saved context, so it must start a task. It becomes the record, and is changed to enter through
@ task_start.s. The new row comes to be in r2.
fresh:
    lsls r4, r6, #29
    bpl unknown
    .if armv6m                  @ which could not stash r8-r11 with the rest
    movs r2, r0
    adds r2, r2, #$Table.STASHED_R8
    mov r4, r8
    mov r5, r9
    mov r6, r10
    mov r7, r11
    stm r2!, {r4-r7}
    .endif
    movs r2, r0
    adds r2, r2, #$Table.STASHED_R4
    movs r3, r1
    adds r3, r3, #$Record.R4
    copy r2, r3, Record.EXC_RETURN - Record.R4
    ldr r4, [r0, #$Table.STASHED_EXC_RETURN]
    ldr r2, [r0, #$Table.STASHED_SP]
    stm r3!, {r4}
    stm r3!, {r2}
    copy r2, r3, Frame.SIZE
    ldr r7, [r1, #$Record.SP]
    movs r5, r2                 @ the top of its stack
    ldr r4, [r1, #$Record.EXC_RETURN]
    lsls r4, r4, #27
    bmi basic
    adds r5, r5, #$Frame.FLOATING_POINT_SIZE
basic:
    ldr r4, =$area_end
    cmp r5, r4
    bhi unknown
    ldr r3, =$area_floor        @ its floor
    ldr r4, =$main_start
    cmp r5, r4
    bls placed
    ldr r3, =$above_main
placed:
    subs r2, r7, #4             @ its stack limit
    cmp r2, r3
    blo unknown
    ldr r4, [r1, #$Record.PC]
    movs r6, #1
    orrs r4, r4, r6
    str r4, [r1, #$Record.IP]
    str r4, [r7, #$Frame.IP]
    .if tasks                   @ the entry is in r4, and the stack from r2 up to r5; a listed stack sets r2, r3 and r5
    .rept tasks
    ldr r6, =${task_entry_\+ | 1}
    cmp r4, r6
    bne not_task_\+
    .if task_has_stack_\+
    ldr r6, =${task_end_\+}
    cmp r5, r6
    bhi not_task_\+
    ldr r6, =${task_start_\+ + REACH}
    cmp r2, r6
    blo not_task_\+
    movs r2, r6
    movs r3, r6
    ldr r5, =${task_end_\+}
    .endif
    b listed
not_task_\+:
    .endr
    stop_at violation_context
listed:
    .endif
    .if at_boot
    ldr r4, [r0, #$Table.STARTS]
    cmp r4, #$at_boot
    blo booting
    stop_at violation_context
booting:
    .endif
    ldr r4, =task_start
    str r4, [r1, #$Record.PC]
    str r4, [r7, #$Frame.PC]
    ldr r4, =0x01000000         @ only the Thumb bit
    str r4, [r1, #$Record.XPSR]
    str r4, [r7, #$Frame.XPSR]
    subs r4, r1, #${-Record.STACK_LIMIT}
    stm r4!, {r2}
    mov r8, r3
    adds r5, r5, #$REACH
    mov ip, r5
    movs r6, #0                 @ first a free row; then one that this stack overlaps, or whose frame is gone
sweep:
    ldr r2, =$rows
    movs r7, #0                 @ the row's hint
try:
    adds r2, r2, #$Row.SIZE
    adds r7, r7, #4
    ldr r4, =$rows_end
    cmp r2, r4
    bhs full
    ldr r4, [r2, #$Row.TOP]
    cmp r4, #0
    beq take
    cmp r6, #0
    beq try
    ldr r3, [r2, #$Record.SP]
    subs r5, r1, #${-Record.STACK_LIMIT}
    ldm r5, {r5}
    cmp r4, r5
    bls elsewhere
    cmp r3, ip
    bls take
elsewhere:
    ldr r4, [r3, #$Frame.PC]
    ldr r5, [r2, #$Record.PC]
    cmp r4, r5
    bne take
    ldr r4, [r3, #$Frame.LR]
    ldr r5, [r2, #$Record.LR]
    cmp r4, r5
    bne take
    b try
full:
    adds r6, r6, #1
    cmp r6, #2
    blo sweep
    ldr r6, =$NEAREST           @ last, of the two rows whose tops lie closest, the one that started first
    movs r7, #0
    ldr r2, =$rows
older:
    adds r2, r2, #$Row.SIZE
    ldr r4, =$rows_end
    cmp r2, r4
    bhs compared
    ldr r3, =$rows
younger:
    adds r3, r3, #$Row.SIZE
    ldr r4, =$rows_end
    cmp r3, r4
    bhs older
    ldr r4, [r3, #$Row.SERIAL]
    ldr r5, [r2, #$Row.SERIAL]
    subs r4, r4, r5
    cmp r4, #0
    ble younger
    ldr r4, [r3, #$Row.TOP]
    ldr r5, [r2, #$Row.TOP]
    subs r4, r4, r5
    bhs apart
    movs r5, #0
    subs r4, r5, r4
apart:
    cmp r4, r6
    bhs younger
    movs r6, r4
    movs r7, r2
    b younger
compared:
    movs r2, r7
    bne evict
    b violation_tasks
evict:
    ldr r7, [r2, #$Row.HINT]
take:
    ldr r4, [r0, #$Table.STARTS]
    adds r4, r4, #1
    str r4, [r0, #$Table.STARTS]
    str r4, [r2, #$Row.SERIAL]
    str r7, [r2, #$Row.HINT]
    mov r4, r8
    str r4, [r2, #$Row.FLOOR]
    mov r5, ip
    str r5, [r2, #$Row.TOP]
    subs r4, r1, #${-Record.STACK_LIMIT}
    ldm r4, {r4}
    str r4, [r2, #$Row.STACK_LIMIT]
    movs r6, #0
    str r6, [r2, #$Record.SP]
    mov r8, r6
    str r2, [r0, #$Table.CURRENT]
    .if has_cookies             @ those of the stack's last owner
    ldr r3, =${distance - REACH}
    adds r4, r4, r3
    adds r5, r5, r3
clear:
    stm r4!, {r6}
    cmp r4, r5
    blo clear
    .endif
    bl claim
    b restore

@ The task in row r2 has used the shadow from its stack limit up to its top. Any other task whose live frames lie
@ there was deleted, or is overrun: it never resumes. One that only went there before may not go again unseen.
claim:
    ldr r3, =$rows
other:
    ldr r4, [r3, #$Row.TOP]
    ldr r5, [r2, #$Row.STACK_LIMIT]
    cmp r4, r5
    bls next
    cmp r3, r2
    beq next
    ldr r5, [r2, #$Row.TOP]
    ldr r4, [r3, #$Record.SP]
    cmp r4, r5
    bhi above
    movs r4, #0
    str r4, [r3, #$Row.TOP]
    str r4, [r3, #$Record.SP]
above:
    ldr r4, [r3, #$Row.STACK_LIMIT]
    cmp r4, r5
    bhs next
    str r5, [r3, #$Row.STACK_LIMIT]
next:
    adds r3, r3, #$Row.SIZE
    ldr r4, =$rows_end
    cmp r3, r4
    blo other
    bx lr
restore:
    .endm

@ Compares r4 with the address of the frame that the core will pop.
    .macro compare_with_popped_frame
    .if has_tasks
    mov r3, lr
    lsls r3, r3, #29
    mov r3, sp
    bpl popped
    mrs r3, psp
popped:
    cmp r4, r3
    .else
    cmp r4, sp
    .endif
    .endm

@ Gives the interrupted stack its limit back, from the record at r1. First, a nested exception that has covered a
@ task's frame must have left psp at that frame.
    .macro restore_stack_limit
    .if has_tasks
    mov r2, lr
    lsls r2, r2, #28
    bmi psp_kept
    ldr r2, [r1, #$Record.END]
    subs r2, r2, #${Copy.SIZE + Frame.SIZE - Frame.IP}  @ ip or lr of the last frame but one has its EXC_RETURN
    ldr r3, [r2, #${Frame.SIZE - Frame.IP + Copy.FRAME + Frame.XPSR}]
    lsls r3, r3, #23
    bne psp_kept
    ldm r2!, {r4, r5}
    cmp r5, #0
    blt psp_link
    movs r5, r4
psp_link:
    lsls r5, r5, #29
    bpl psp_kept
    ldr r3, [r2, #${Frame.SIZE - Frame.PC + Copy.ADDRESS}]
    mrs r4, psp
    cmp r3, r4
    beq psp_kept
    stop_at violation_context
overrun:
    b violation_stack
psp_kept:
    ldr r4, =$table_start
    ldr r5, [r4, #$Table.STACK_LIMIT]
    ldr r6, =$main_floor
    cmp r5, r6
    blo overrun
    subs r6, r1, #${-Record.STACK_LIMIT}
    ldm r6, {r6}
    str r6, [r4, #$Table.STACK_LIMIT]
    .endif
    .endm
