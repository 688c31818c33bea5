# Takes over traps, sets up the PMP, and starts the firmware. It leaves a0-a7 as the core or its ROM set them.
# `dispatch` is 0 for firmware without handlers, 1 for direct mode and 2 for vectored mode.
    .role boot
    .parameters confined, gp, stack_top, records, dispatch, shadow_start, shadow_end, entries, endN, configN
    .clobbers ra, gp, t0-t4
    .include "macros.inc"

    .macro set_and_read_back register, value
    li t0, ${\value}
    csrw \register, t0
    csrr t1, \register
    bne t0, t1, missing
    .endm

    li t0, ${MPRV | MPP | 8}    # 8 is MIE
    csrc mstatus, t0
    li sp, $stack_top
    set_gp
    li t0, $records
    addi t1, t0, $Header.SIZE
    sx t1, $Header.FREE(t0)
    csrr t1, mscratch
    sx t1, $Header.MSCRATCH(t0)
    .if dispatch == 0
    la t1, trap
    .endif
    .if dispatch == 1
    la t1, enter
    .endif
    .if dispatch > 1
    la t1, vectors
    addi t1, t1, 1
    .endif
    csrrw t2, mtvec, t1
    sx t2, $Header.MTVEC(t0)
    csrr t2, mtvec
    bne t1, t2, missing
    wipe_cookies
    .if has_tasks               # an empty table, whose first row is the main stack's
    li t3, $table_start
    li t4, $table_end
    mv t0, t3
blank:
    sx zero, 0(t3)
    addi t3, t3, $word
    bltu t3, t4, blank
    csrr t1, mtvec
    sx t1, $Table.MTVEC(t0)
    li t3, $rows
    sx t3, $Table.CURRENT(t0)
    li t1, $main_floor
    sx t1, $Table.STACK_LIMIT(t0)
    sx t1, $Row.STACK_LIMIT(t3)
    sx t1, $Row.FLOOR(t3)
    li t1, $above_main
    sx t1, $Row.TOP(t3)
    .endif
    .if confined                # too few entries, too coarse a grain or no user mode stops the boot
    .set entries, min(entries, MOST_PMP_ENTRIES)
    .rept entries
    set_and_read_back pmpaddr\+, end\+ >> 2
    .endr
    .set configs, 0
    .rept entries               # each has a byte, and a register is written once it is full
    .set configs, configs | (config\+ & 0xff) << 8 * (\+ % word)
    .if \+ % word == word - 1 || \+ == entries - 1
    set_and_read_back pmpcfg${(\+ - \+ % word) / 4}, configs
    .set configs, 0
    .endif
    .endr
    csrr t0, misa
    beqz t0, untranslated       # a core need not say what it has
    srli t1, t0, 20             # user mode
    andi t1, t1, 1
    beqz t1, missing
    srli t0, t0, 18             # supervisor mode
    andi t0, t0, 1
    beqz t0, untranslated
    csrw satp, zero
untranslated:
    li t0, $MPRV
    csrs mstatus, t0
    csrr t1, mstatus
    li t2, ${MPRV | MPP}
    and t1, t1, t2
    bne t0, t1, missing
    .endif
    call firmware_reset
    j violation_call
missing:
    j violation_pmp
