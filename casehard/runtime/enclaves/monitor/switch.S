/* Into the monitor and out of it. While a party runs, mscratch points to it; in the monitor, it is zero. */
#include "layout.h"

#define OTHERS 1, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 15, 16, \
    17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
#define ALL 0, 2, 10, OTHERS
#define PMP_FROM_THE_LAST 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1
#define PLAN_PMP_COUNT 36
#define PLAN_PMP_CONFIG 40
#define PLAN_PMP_ADDRESS 56

    .text
    .globl trap_entry, resume, load_pmp, read_pmp, swap_floats, debugger_call, can_store_conditionally
trap_entry:
    csrrw a0, mscratch, a0
    beqz a0, 1f
    .irp number, 2, OTHERS
    STORE x\number, \number * WORD(a0)
    .endr
    csrrw t0, mscratch, zero
    STORE t0, 10 * WORD(a0)
    csrr t0, mepc
    STORE t0, 0(a0)
    LOAD gp, PARTY_MONITOR(a0)
    mv sp, gp
    call on_trap
resume:
    csrw mscratch, a0
    LOAD t0, 0(a0)
    csrw mepc, t0
    .irp number, 2, OTHERS, 10
    LOAD x\number, \number * WORD(a0)
    .endr
    mret
1:  j halt

/* Goes to the pair of instructions, among those that end at the label, that leaves `count` - 1 pairs to run. */
.macro enter_pairs count, label
    slli \count, \count, 3
    lla t1, \label + 8
    sub t1, t1, \count
    jr t1
.endm

/* Entry 0 is the first stage's, and locked. */
load_pmp:
    lw t0, PLAN_PMP_COUNT(a0)
    enter_pairs t0, 1f
    .irp number, PMP_FROM_THE_LAST
    lw t0, PLAN_PMP_ADDRESS + 4 * \number(a0)
    csrw pmpaddr\number, t0
    .endr
1:
#if __riscv_xlen == 64
    .irp number, 0, 2
#else
    .irp number, 0, 1, 2, 3
#endif
    LOAD t0, PLAN_PMP_CONFIG + 4 * \number(a0)
    csrw pmpcfg\number, t0
    .endr
    ret

read_pmp:
    enter_pairs a1, 1f
    .irp number, PMP_FROM_THE_LAST
    csrr t0, pmpaddr\number
    STORE t0, WORD * \number(a0)
    .endr
1:  ret

/* Some cores have the extension A, and yet fault on sc.w in RAM that they do not cache. It may change mstatus. */
can_store_conditionally:
    lla t0, 1f
    csrrw t0, mtvec, t0
    li a0, 0
    addi t1, sp, -4
    .insn r AMO, 2, 12, zero, t1, zero
    li a0, 1
1:  csrw mtvec, t0
    ret

/* The three instructions must lie on one page. */
    .balign 16
debugger_call:
    slli zero, zero, 31
    ebreak
    srai zero, zero, 7
    ret

    .option arch, +d
swap_floats:
    lw t0, 256(a1)
    fscsr t0, t0
    sw t0, 256(a0)
    bnez a2, 1f
    .irp number, ALL
    fsw f\number, 8 * \number(a0)
    flw f\number, 8 * \number(a1)
    .endr
    ret
1:  .irp number, ALL
    fsd f\number, 8 * \number(a0)
    fld f\number, 8 * \number(a1)
    .endr
    ret
