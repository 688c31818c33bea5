/* Functions that start-up copies to RAM: called directly, by pointer, from one another, and as a handler. */
#include "corrupt.h"

#define IN_RAM __attribute__((section(".RamFunc"), noinline))

static volatile unsigned pends;
NOINLINE static unsigned in_flash(unsigned value) { return value * 2654435761u >> 7; }

IN_RAM static unsigned mix(unsigned value) {
    switch (value % 6) {
    case 0: return in_flash(value) + 1;
    case 1: return value ^ 0xDEADBEEF;
    case 2: return value + pends;
    case 3: return value << 3;
    case 4: return in_flash(~value);
    default: return 5;
    }
}

IN_RAM static unsigned twice(unsigned value) { return mix(mix(value) + 1) + 1; }
static unsigned (*volatile pointer)(unsigned) = twice;

IN_RAM void arm_pendsv_isr(void) { pends += in_flash(pends + 1) & 7; }

static void work(void) {
    unsigned sum = 0;
    for (unsigned i = 0; i < 50; i++) {
        REG(0xE000ED04) = 1u << 28;
        __asm volatile("dsb; isb" ::: "memory");
        sum += mix(i) + pointer(sum);
    }
    printf("%x %u\n", sum, pends);
}

IN_RAM static void overwrite_return(void) {
    word here = (word)&here;
    AIM_AT(__builtin_return_address(0));
    replace(here, here + 128);
    BARRIER();
}

int main(void) {
    static const struct scenario scenarios[] = {{"none", work}, {"return", overwrite_return}, {0}};
    return run_scenario(scenarios);
}
