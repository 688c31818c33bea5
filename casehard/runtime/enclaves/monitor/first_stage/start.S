/* The first instructions after reset. */
#include "../layout.h"

    .section .start, "ax"
    .globl start, settings, halt
start:
    j 1f
    .word monitor_offset, STACK_SIZE + STATE_ROOM, PARTY_ROOM
settings: /* casehard fills these in: see struct settings */
    .word 0, 0, 0, 0

1:  csrw mie, zero
    csrci mstatus, 8
    li t0, 1 << 17 /* MPRV */
    csrc mstatus, t0
    lla t0, halt
    csrw mtvec, t0
    csrr t0, mhartid
    bnez t0, halt
    lla t0, settings
#if __riscv_xlen == 64
    lwu s0, 0(t0)
#else
    lw s0, 0(t0)
#endif
    li t0, STACK_SIZE
    add sp, s0, t0
    mv a0, sp
    call first_stage

    /* Nothing of the device's key stays on the stack, or in a register. */
2:  STORE zero, 0(s0)
    addi s0, s0, WORD
    bltu s0, sp, 2b
    .irp name, a1, a2, a3, a4, a5, a6, a7, t0, t1, t2, t3, t4, t5, t6
    li \name, 0
    .endr
    mv gp, sp
    j monitor_start

halt:
    wfi
    j halt
