/* What every kernel's soak shares: work that checks itself across a switch, and interrupts at
 * uneven times. The kernel defines YIELD_INSTRUCTIONS, which may use the first two argument
 * registers, and their values YIELD_FIRST and YIELD_SECOND. */
#pragma once
#include "corrupt.h"
#include "machine.h"

struct runner { unsigned random, switches, floats; };
static struct runner *volatile last_runner;
static volatile unsigned damage, disturbances;

INLINE unsigned next_random(unsigned *state) { return (*state = *state * 1664525 + 1013904223) >> 16; }

/* A lower bound: however often others ran since the last look, it counts once. */
static void count_switch(struct runner *me) {
    if (last_runner != me) me->switches++;
    last_runner = me;
}

/* Each of these fills registers with rising values, yields, and counts back down while they agree. */
#ifdef __arm__
NOINLINE static void hold_registers(word seed) {
    register word first __asm("r0") = YIELD_FIRST, second __asm("r1") = YIELD_SECOND, value __asm("r2") = seed;
    __asm volatile(".syntax unified\n.irp n, 3,4,5,6,8,9,10,11,12\n adds r2, #1\n mov r\\n, r2\n.endr\n"
                   YIELD_INSTRUCTIONS
                   "\n.irp n, 12,11,10,9,8,6,5,4,3\n cmp r2, r\\n\n bne 1f\n subs r2, #1\n.endr\n1:"
                   : "+l"(first), "+l"(second), "+l"(value)
                   :: "r3", "r4", "r5", "r6", "r8", "r9", "r10", "r11", "r12", "cc", "memory");
    if (value != seed) damage++;
}
#else
NOINLINE static void hold_registers(word seed) {
    register word first __asm("a0") = YIELD_FIRST, second __asm("a1") = YIELD_SECOND, value __asm("a2") = seed;
    __asm volatile(".irp n, 5,6,7,9,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                   " addi a2, a2, 1\n mv x\\n, a2\n.endr\n" YIELD_INSTRUCTIONS
                   "\n.irp n, 31,30,29,28,27,26,25,24,23,22,21,20,19,18,17,16,15,14,13,9,7,6,5\n"
                   " bne a2, x\\n, 1f\n addi a2, a2, -1\n.endr\n1:"
                   : "+r"(first), "+r"(second), "+r"(value)
                   :: "t0", "t1", "t2", "t3", "t4", "t5", "t6", "a3", "a4", "a5", "a6", "a7", "s1", "s2", "s3", "s4",
                      "s5", "s6", "s7", "s8", "s9", "s10", "s11", "memory");
    if (value != seed) damage++;
}
#endif

#ifdef __ARM_FP
/* The ends of the half that the core stacks, and of the half that the kernel does. */
NOINLINE static void hold_floats(word seed) {
    register word first __asm("r0") = YIELD_FIRST, second __asm("r1") = YIELD_SECOND, value __asm("r2") = seed;
    __asm volatile(".irp n, 0,1,14,15,16,17,30,31\n adds r2, #1\n vmov s\\n, r2\n.endr\n" YIELD_INSTRUCTIONS
                   "\n.irp n, 31,30,17,16,15,14,1,0\n vmov r0, s\\n\n cmp r2, r0\n bne 1f\n subs r2, #1\n.endr\n1:"
                   : "+l"(first), "+l"(second), "+l"(value)
                   :: "s0", "s1", "s14", "s15", "s16", "s17", "s30", "s31", "cc", "memory");
    if (value != seed) damage++;
}
#else
#define hold_floats hold_registers
#endif

/* Yields at the end of a chain of direct and indirect calls, and returns how long the chain was. */
static unsigned descend(struct runner *me, unsigned depth);
static unsigned (*volatile descend_pointer)(struct runner *, unsigned) = descend;
NOINLINE static unsigned descend(struct runner *me, unsigned depth) {
    unsigned seed = next_random(&me->random), calls = 0;
    volatile unsigned kept[2] = {seed, ~seed};
    if (depth) calls = 1 + (seed & 1 ? descend(me, depth - 1) : descend_pointer(me, depth - 1));
    else if (me->floats && seed & 2) hold_floats(seed);
    else hold_registers(seed);
    if (kept[0] != seed || kept[1] != ~seed) damage++;
    return calls;
}

static void soak_step(struct runner *me) {
    unsigned depth = next_random(&me->random) & 3;
    if (descend(me, depth) != depth) damage++;
    count_switch(me);
}

#ifdef __arm__
/* The timer counts in steps of COUNTER_STEP instructions, but from the instruction that sets it,
 * so the uneven work in between spreads the interrupts over every instruction. */
void on_urgent_interrupt(void) {
    static unsigned state;
    unsigned random = next_random(&state);
    REG(BOARD_TIMER + 12) = 1;
    REG(BOARD_TIMER + 4) = 2 + (random & 31);
    SYSTICK_RELOAD = 100 + (random >> 9);
    for (unsigned left = random >> 5 & 15; left; left--) BARRIER();
#ifdef __ARM_FP
    if (random % 3 == 0) __asm volatile("vmov s0, %0; vmov s15, %0" ::"r"(random) : "s0", "s15");
#endif
    disturbances++;
}

/* A third level, so that the dispatcher is interrupted on its way into a nested handler too. */
void on_top_interrupt(void) {
    static unsigned state = 1;
    unsigned random = next_random(&state);
    REG(SECOND_TIMER + 12) = 1;
    REG(SECOND_TIMER + 4) = 8 + (random & 63);
    for (unsigned left = random >> 6 & 15; left; left--) BARRIER();
}

static void start_disturbing(void) {
    enable_urgent_interrupt();
    enable_irq(TOP_IRQ, 0);
    REG(SECOND_TIMER + 8) = 1000;
    REG(SECOND_TIMER) = 9;
    REG(0xE000E018) = 0; /* SysTick's current value: the next period is a short one */
    REG(BOARD_TIMER + 8) = 1000;
    REG(BOARD_TIMER) = 9;
}
static void stop_disturbing(void) { REG(BOARD_TIMER) = REG(SECOND_TIMER) = 0; }
#else
static void start_disturbing(void) {}
static void stop_disturbing(void) {}
#endif

static void print_verdict(unsigned switches) {
    stop_disturbing();
    printf("at least %u switches, %s, %s\n", switches, disturbances ? "interrupted" : "NOT INTERRUPTED",
           damage ? "DAMAGED" : "intact");
}
