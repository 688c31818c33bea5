/* No kernel: calls by pointer, a switch, recursion, a dynamic frame, stores and an interrupt. */
#define ON_INTERRUPT on_interrupt
#include "board.h"

static volatile unsigned served;
static unsigned results[8];

#ifdef __arm__
void on_interrupt(void) { served++; }
#else
__attribute__((interrupt, aligned(4))) static void on_interrupt(void) { REG(0x02000000) = 0, served++; }

static void raise_interrupt(void) {
    __asm volatile("csrw mtvec, %0; csrsi mie, 8; csrsi mstatus, 8" ::"r"(on_interrupt) : "memory");
    for (REG(0x02000000) = 1; !served;) {}
}
#endif

OPAQUE static unsigned twice(unsigned number) { return 2 * number; }
OPAQUE static unsigned fibonacci(unsigned number) { return number < 2 ? number : fibonacci(number - 1) + fibonacci(number - 2); }
static unsigned (*volatile steps[])(unsigned) = {twice, fibonacci};

OPAQUE static void put(unsigned *where, unsigned number) { *where = number; }

OPAQUE static unsigned in_dynamic_frame(unsigned count) {
    unsigned numbers[count];
    put(&numbers[count - 1], count);
    return numbers[count - 1];
}

OPAQUE static unsigned choose(unsigned which) {
    switch (which) {
    case 0: return steps[0](21);
    case 1: return steps[1](10) + 1;
    case 2: return in_dynamic_frame(5);
    case 3: return twice(which) ^ 9;
    case 4: return raise_interrupt(), served;
    case 5: return results[0] + results[1];
    default: return 0;
    }
}

int main(void) {
    for (unsigned which = 0; which < 7; which++) put(&results[which], choose(which)), say_hex(results[which], 2);
    say("\n");
    return 0;
}
