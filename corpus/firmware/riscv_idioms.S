/* The hand-written half of riscv_idioms.c. */
#include "riscv.h"

.macro function name, alignment=4
    .section .text.\name, "ax"
    .balign \alignment
    .globl \name
    .type \name, @function
\name:
.endm

.macro end name
    .size \name, . - \name
.endm

/* Vectored mode: exceptions enter at the base, and interrupt N at base + 4 N. */
function vector_table, 64
    .option push
    .option norvc
    .option norelax
    j exception_entry
    j unexpected_trap
    j unexpected_trap
    j software_handler
    j unexpected_trap
    j unexpected_trap
    j unexpected_trap
    j timer_handler
    j unexpected_trap
    j unexpected_trap
    j unexpected_trap
    j unexpected_trap
    .option pop
end vector_table

/* The linker makes these pc-relative, but they are numbers. The second looks like an address in the code. */
function far_integer
    lla a0, far_number
    ret
end far_integer

function near_integer
    lla a0, near_number
    ret
end near_integer

/* An outlined fragment works in its caller's frame: it adds a0 to a local, and stores the sum through a1. */
function accumulate
    lw a2, 0(sp)
    add a2, a2, a0
    sw a2, 0(sp)
    sw a2, 0(a1)
    jr t0
end accumulate

/* Its ra stays in the register throughout. */
function outlined_leaf
    addi sp, sp, -16
    sw zero, 0(sp)
    jal t0, accumulate
    slli a0, a0, 2
    jal t0, accumulate
    lw a0, 0(sp)
    addi sp, sp, 16
    ret
end outlined_leaf

function outlined_caller
    addi sp, sp, -16
    STORE ra, 8(sp)
    sw a0, 0(sp)
    jal t0, accumulate
    lw a0, 0(sp)
    call outlined_leaf
    LOAD ra, 8(sp)
    addi sp, sp, 16
    ret
end outlined_caller

function unsigned_third
    mv a1, a0
    li a0, -1
1:  addi a0, a0, 1
    addi a1, a1, -3
    bgez a1, 1b
    ret
end unsigned_third

/* As libgcc's division does: the callee is known to leave t0 alone. */
function signed_third
    bltz a0, 1f
    j unsigned_third
1:  neg a0, a0
    mv t0, ra
    jal unsigned_third
    neg a0, a0
    jr t0
end signed_third

function unrelaxed
    .option push
    .option norelax
    addi sp, sp, -16
    STORE ra, 8(sp)
    call doubled
    addi a0, a0, 1
    LOAD ra, 8(sp)
    addi sp, sp, 16
    tail doubled
    .option pop
end unrelaxed

function absolute_switch
    li a2, 3
    bgeu a0, a2, 4f
    lla a2, .Labsolute
    slli a0, a0, WORD_SHIFT
    add a0, a0, a2
    LOAD a0, 0(a0)
    jr a0
1:  addi a1, a1, 100
2:  slli a0, a1, 1
    ret
3:  xori a0, a1, 0x55
    ret
4:  li a0, -1
    ret
end absolute_switch
    .section .rodata.absolute_switch, "a"
    .balign 8
.Labsolute:
    POINTER 1b, 2b, 3b

function relative_switch
    li a2, 3
    bltu a2, a0, 4f
    lla a2, .Lrelative
    slli a0, a0, 2
    add a0, a0, a2
    lw a0, 0(a0)
    add a0, a0, a2
    jr a0
1:  addi a0, a1, 7
    ret
2:  neg a1, a1
3:  slli a0, a1, 3
    ret
4:  li a0, -1
    ret
end relative_switch
    .section .rodata.relative_switch, "a"
    .balign 4
.Lrelative:
    .word 3b - .Lrelative, 1b - .Lrelative, 4b - .Lrelative, 2b - .Lrelative
