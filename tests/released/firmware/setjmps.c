/* One function with two calls of a setjmp of its own, to which release 0.1 gave one cookie. */
#include "board.h"

#ifdef __riscv
#define SAVE "sw ra, 0(a0); sw sp, 4(a0); sw s0, 8(a0); sw s1, 12(a0); li a0, 0; ret"
#define LOAD "lw ra, 0(a0); lw sp, 4(a0); lw s0, 8(a0); lw s1, 12(a0); li a0, 1; ret"
#else
#define SAVE "stm r0!, {r4-r7}; mov r2, sp; mov r3, lr; stm r0!, {r2, r3}; movs r0, #0; bx lr"
#define LOAD "ldm r0!, {r4-r7}; ldm r0!, {r2, r3}; mov sp, r2; movs r0, #1; bx r3"
#endif

__attribute__((naked, returns_twice)) int save(long *buffer) { __asm(SAVE); }
__attribute__((naked, noreturn)) void jump(long *buffer) { __asm(LOAD); }

static long first[6], second[6];

__attribute__((noinline)) static int twice(void) {
    if (save(first)) return 0;
    if (save(second)) jump(first);
    jump(second);
}

int main(void) { return twice(); }
