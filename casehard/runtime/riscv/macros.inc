# What several RISC-V routines share. `word` is the size of a register, which `lx` and `sx` move.
    .include "../tasks.inc"
    .set record_size, Record.SIZE
    .if has_tasks
    .set record_size, Record.SIZE_WITH_TASKS
    .endif

# Store checks rely on gp, so whatever enters the firmware sets it.
    .macro set_gp
    .if gp
    li gp, $gp
    .endif
    .endm

# Zeroes memory. RAM survives a reset, and so would the cookies of old setjmp calls.
    .macro wipe start, end
    li t3, ${\start}
    li t4, ${\end}
clear:
    sx zero, 0(t3)
    addi t3, t3, $word
    bltu t3, t4, clear
    .endm

    .macro wipe_cookies
    .if shadow_end
    wipe shadow_start, shadow_end
    .endif
    .endm

# Under the PMP, the firmware's accesses are made as if from user mode. Between these two, ours are not.
    .macro open_protected
    .if confined
    csrrw t0, mstatus, zero
    .endif
    .endm

    .macro close_protected
    .if confined
    csrw mstatus, t0
    .endif
    .endm

# Stores or loads every register but sp, in the Record at sp.
    .macro each_register operation
    .irp register number, SAVED_REGISTERS
    \operation \register, ${\number * word}(sp)
    .endr
    .endm

# Sorts out the traps that are violations, with the interrupted sp in s0, mcause in a2 and mstatus in a3.
    .macro stop_if_violation
    .if confined
    li a4, $MPRV
    and a4, a4, a3
    beqz a4, violation_pmp_in_trap  # the boot stub did not get through
    .else
    la a4, violation            # in a lower mode, a violation's first instruction traps
    csrr a5, mepc
    beq a4, a5, violation
    .endif
    li a4, $stack_start
    bltu s0, a4, violation_stack_in_trap
    .if confined
    addi a4, a2, -7             # a store access fault
    beqz a4, violation_store_in_trap
    .endif
    .endm

# Until switch.s has checked the sp that a kernel loads, no interrupt arrives, and an exception is a violation.
    .macro drop_stack
    csrrw t3, mstatus, zero
    li t2, $table_start
    sx sp, $Table.DROPPED_SP(t2)
    csrrw t1, mie, zero
    sx t1, $Table.MIE(t2)
    la t1, lost
    csrw mtvec, t1
    li t2, 0                    # in a lower mode, a handler could step over all that
    csrr t2, mtvec
    bne t1, t2, lost
    csrw mstatus, t3
    jr t0
    .balign ${max(4, min(alignment, 256))}
lost:
    j violation_context_in_trap
    .endm
