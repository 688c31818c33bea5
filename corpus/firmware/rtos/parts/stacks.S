/* The stacks of rtos_static.c, in an order that no compiler can change. The director overflows into
 * the neighbour first. ARMv8-M's stack limit would stop a forged stack that lay below the real one. */
#define BYTES (512 * __SIZEOF_POINTER__)

    .section .bss.stacks, "aw", %nobits
    .balign BYTES
    .irp name, below_stacks, idle_stack, worker_stack, neighbour_stack, director_stack, forged_stack
    .global \name
    .type \name, %object
    .size \name, BYTES
\name: .space BYTES
    .endr
