# Takes the traps of firmware that has no handler.
    .role default_trap
    .parameters confined, stack_start
    .clobbers a2-a5, s0
    .include "macros.inc"
    .balign 4
    mv s0, sp
    csrr a2, mcause
    csrr a3, mstatus
    stop_if_violation
    j violation_trap_in_trap
