@ What several Cortex-M routines share.
    .include "../tasks.inc"

    .if !armv6m
    .wide_accesses              @ a fault can arrive at any instruction, and its handler may step over a 16-bit access
    .endif

@ Goes to `unknown` unless the frame lies on a stack of this security state, with nothing below it. Only a core with
@ TrustZone pushes any other, but code for an older core runs on one too.
    .macro require_plain_frame exc_return, unknown
    .if armv6m
    mov r0, \exc_return
    lsls r1, r0, #6
    eors r0, r0, r1
    .else
    eor r0, \exc_return, \exc_return, lsl #6
    .endif
    lsls r0, r0, #26
    bhs \unknown                @ S differs from ES: the frame is on the other state's stack
    bpl \unknown                @ DCRS is clear: r4-r11 lie below the frame
    .endm

@ Goes to `longer` if FPCCR.TS is set. It adds s16-s31 to a frame, and so changes where sp is after a return.
    .macro require_usual_frame_size scratch, longer
    .if has_msplim
    ldr \scratch, =$FPCCR
    ldr \scratch, [\scratch]
    lsls \scratch, \scratch, #5
    bmi \longer
    .endif
    .endm

@ Returns from an exception. With a store still buffered, a Cortex-M4 may take a wrong vector (Arm erratum 838869).
    .macro exception_return
    dsb #15
    bx lr
    .endm

@ Goes to a violation. On ARMv6-M a far `b` would become a `bl`, and lose the place that lr holds.
    .macro stop_at violation
    .if armv6m
    ldr r0, =\violation+1
    bx r0
    .else
    b \violation
    .endif
    .endm

@ Zeroes memory, eight bytes at a time. RAM survives a reset, and so would the cookies of old setjmp calls.
    .macro wipe start, end, loop
    ldr r0, =${\start}
    ldr r1, =${\end}
    movs r2, #0
    movs r3, #0
\loop:
    stm r0!, {r2, r3}
    cmp r0, r1
    blo \loop
    .endm

@ Stops unless the core has the expected MPU with enough regions, then turns every region off.
    .macro probe_mpu generation, regions
    ldr r0, =$Scb.BASE
    ldr r1, [r0, #$Scb.ID_MMFR0]
    ubfx r1, r1, #4, #4
    cmp r1, #${\generation}
    bne missing
    ldr r1, [r0, #$Scb.MPU_TYPE]
    ubfx r1, r1, #8, #8
    cmp r1, #${\regions}
    bhs present
missing:
    .if reports
    b violation_mpu
    .else
    b missing
    .endif
present:
    movs r2, #0
    str r2, [r0, #$Scb.MPU_CTRL]
disable:
    subs r1, r1, #1
    str r1, [r0, #$Scb.MPU_RNR]
    str r2, [r0, #$Scb.MPU_RASR]
    bne disable
    .endm

@ Ends `lookup` for a pointer in ip that is not in the table. It may still lead to external code.
    .macro not_in_table
    .rept min(external, MOST_EXTERNAL)
    ldr r0, =${-external_start_\+}
    add r0, r0, ip
    ldr r1, =${external_end_\+ - external_start_\+}
    cmp r0, r1
    blo go
    .endr
    .if enforced
    stop_at violation_call
    .else
    b go
    .endif
    .endm

@ Refuses a longjmp from an sp whose shadow it may not wipe. The guard has no shadow.
    .macro require_sp_above_floor
    .if knows_stacks
    ldr r1, =$table_start
    ldr r1, [r1, #$Table.STACK_LIMIT]
    subs r1, r1, #$REACH
    .else
    ldr r1, =$area_start
    .endif
    cmp sp, r1
    blo refuse
    .endm

@ Loads the top of the stack that sp is on.
    .macro load_stack_top top
    ldr \top, =$main_top
    .if has_tasks
    cmp sp, \top
    bhi on_task
    ldr \top, =$main_start
    cmp sp, \top
    blo on_task
    ldr \top, =$main_top
    b top_loaded
on_task:
    ldr \top, =$table_start
    ldr \top, [\top, #$Table.CURRENT]
    ldr \top, [\top, #$Row.TOP]
    subs \top, \top, #$REACH
top_loaded:
    .endif
    .endm

@ Keeps the interrupted stack's limit with the record, and gives the handler that of the main stack.
    .macro save_stack_limit record
    .if has_tasks
    ldr r4, =$table_start
    ldr r5, [r4, #$Table.STACK_LIMIT]
    subs r6, \record, #${-Record.STACK_LIMIT}
    stm r6!, {r5}
    ldr r5, =$main_floor
    str r5, [r4, #$Table.STACK_LIMIT]
    .endif
    .endm
