/* What ordinary firmware writes to the system registers, all through a pointer, and two things that it may not. */
#include "corrupt.h"

static word written(word address, word value) {
    poke(address, value);
    __asm volatile("dsb; isb" ::: "memory");
    return REG(address);
}

static void ordinary(void) {
    printf("ISER %x\n", (unsigned)written(0xE000E100, 1 << 5));
    printf("ICER %x\n", (unsigned)written(0xE000E180, 1 << 5));
    printf("IPR %x\n", (unsigned)written(0xE000E404, 0x40804080));
    printf("SHPR %x\n", (unsigned)written(0xE000ED20, 0xC0C00000));
    printf("SCR %x\n", (unsigned)written(0xE000ED10, 4));
    printf("RVR %x\n", (unsigned)written(0xE000E014, 1000));
    printf("CPACR %x\n", (unsigned)written(0xE000ED88, 0xF << 20));
    printf("DEMCR %x\n", (unsigned)written(0xE000EDFC, 1 << 24));
    poke(0xE000EF50, 0); /* ICIALLU */
    puts("RESET");
    fflush(stdout);
    written(0xE000ED0C, 0x05FA0004);
    for (;;) {}
}

static void no_vector(void) { poke(0xE000E104, 1); }
static void not_listed(void) { poke(0xE000EE08, 0); } /* DSCSR */

static const struct scenario scenarios[] = {{"ordinary", ordinary}, {"no-vector", no_vector}, {"not-listed", not_listed}, {0}};
int main(void) { return run_scenario(scenarios); }
