@ Comes before leave.s. If the outermost handler goes back to another frame, its record moves to the row of the
@ current task, and is replaced by the record of the task that owns that frame. leave.s then compares as usual.
@ r0 has the bits of EXC_RETURN that the firmware changed. In r8, leave.s gets the exception that made the record.
@ A row is the 84 bytes of a record, then: the stack's top, the mark, the floor, four times its number,
@ how many tasks had started with it, and a word that serves as the mark before the next row's record.
    ldr r1, =$records
    ldr r1, [r1, #4]
    ldr r2, [r1, #44]
    lsls r3, r2, #28
    bpl unswitched
    movs r3, #0x14
    ands r0, r0, r3
    eors r2, r2, r0
    lsls r3, r2, #29
    mov r3, sp
    bpl chosen
    mrs r3, psp
chosen:
    ldr r0, [r1, #48]
    cmp r0, r3
    bne suspend
unswitched:
    $keep_above_main
    mrs r2, ipsr
    mov r8, r2
    b restore
suspend:
    ldr r0, =$stash
    stm r0!, {r2-$last_stashed}
    ldr r0, =$tasks
    ldr r2, [r0, #4]
    movs r3, r1
    $copy_to_row
    subs r2, r2, #84
    ldr r4, [r1, #48]
    subs r4, r4, #4             @ the shadow of this word will say which row has the record
    subs r5, r1, #4
    ldm r5, {r5}
    cmp r4, r5
    bhs lowest
    movs r5, r4
lowest:
    ldr r6, [r2, #92]
    cmp r5, r6
    blo overflow
    ldr r6, =$distance
    ldr r7, [r2, #96]
    str r7, [r4, r6]
    ldr r6, [r2, #88]
    cmp r5, r6
    bhs suspended
    str r5, [r2, #88]
    bl claim
suspended:
    ldr r6, [r0, #16]
    ldr r7, [r0, #20]
    ldr r2, =$rows
    lsls r4, r6, #29
    bpl candidate
    ldr r4, =$lowest_frame
    cmp r7, r4
    blo unknown
    ldr r4, =$highest_frame
    cmp r7, r4
    bhi unknown
    ldr r4, =$hint_distance
    ldr r4, [r4, r7]
    lsrs r4, r4, #2
    cmp r4, #$row_count
    bhs fresh
    movs r5, #$row_size
    muls r4, r5, r4
    adds r2, r2, r4
candidate:
    ldr r4, [r2, #48]
    cmp r4, r7
    bne fresh
    ldr r4, [r2, #76]           @ another pc or lr: the row may be a deleted task's
    ldr r5, [r7, #24]
    cmp r4, r5
    bne fresh
    ldr r4, [r2, #72]
    ldr r5, [r7, #20]
    cmp r4, r5
    bne fresh
    ldr r4, [r2, #44]
    cmp r4, r6
    bne unknown
    str r2, [r0, #4]
    ldr r4, [r2, #88]
    subs r3, r1, #4
    stm r3!, {r4}
    ldm r2!, {r0, r4, r5}
    adds r3, r3, #12
    $copy_to_record
    mov r8, r0
    b restore
overflow:
    b violation_stack
unknown:
    b violation_context
fresh:
    $start_task
    bl claim
    b restore

@ The task in row r2 has used the shadow from its mark up to its top. Any other task whose live frames lie
@ there was deleted, or is overrun: it never resumes. One that only went there before may not go again unseen.
claim:
    ldr r3, =$rows
other:
    ldr r4, [r3, #84]
    ldr r5, [r2, #88]
    cmp r4, r5
    bls next
    cmp r3, r2
    beq next
    ldr r5, [r2, #84]
    ldr r4, [r3, #48]
    cmp r4, r5
    bhi above
    movs r4, #0
    str r4, [r3, #84]
    str r4, [r3, #48]
above:
    ldr r4, [r3, #88]
    cmp r4, r5
    bhs next
    str r5, [r3, #88]
next:
    adds r3, r3, #$row_size
    ldr r4, =$rows_end
    cmp r3, r4
    blo other
    bx lr
restore:
