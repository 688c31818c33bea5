@ What several Cortex-M routines share.
    .include "../tasks.inc"

    .if checks && !armv6m
    .wide_accesses              @ the firmware's own MPU can make any access fault, and its handler skip a 16-bit one
    .endif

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
