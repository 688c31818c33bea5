/* Scenarios for a kernel that switches unlike FreeRTOS. Unhardened, the last two end in HIJACKED. */
#include <stdlib.h>
#include "microkernel.h"

#define YIELD_INSTRUCTIONS CALL_INSTRUCTION
#define YIELD_FIRST YIELD
#define YIELD_SECOND 0
#include "soak.h"

enum { DIRECTOR, SERVER, HELPER, VISITOR, WORDS = 512 };
#define STACK __attribute__((aligned(16))) word
STACK director_stack[WORDS];
STACK server_stack[WORDS];
STACK helper_stack[WORDS];
STACK visitor_stack[WORDS];

static volatile unsigned released;
static struct runner runners[THREADS];

static void wait_for_exit(unsigned thread) { while (threads[thread].state != FREE) yield(); }

void server_thread(word unused) {
    for (;;) { word number = receive(); send(DIRECTOR, number * number); }
}

/* Preempted in a leaf, so that its return address exists only in the saved context. */
NOINLINE static void wait_in_leaf(void) { AIM_AT_LINK(); while (!released) {} }
void spinner_thread(word unused) { wait_in_leaf(); released++; }
static void preempt_spinner(void) {
    create(HELPER, spinner_thread, 0, helper_stack + WORDS);
    while (!wanted) yield();
}

static unsigned sum_squares(unsigned count) {
    unsigned sum = 0;
    for (unsigned i = 1; i <= count; i++) { send(SERVER, i); sum += receive(); }
    return sum;
}

static void work(void) {
    preempt_spinner();
    unsigned sum = sum_squares(10);
    released = 1;
    wait_for_exit(HELPER);
    printf("sum %u, preempted %d, released %u\n", sum, ticks > 0, released);
}

static void switch_often(void) { printf("sum %u\n", sum_squares(2000)); }

void steady_thread(word index) { for (;;) soak_step(&runners[index]); }
void brief_thread(word index) { for (int i = 0; i < 3; i++) soak_step(&runners[index]); }

static void soak(void) {
    unsigned wanted_switches = atoi(scenario_argument), switches = 0;
    struct runner *me = &runners[DIRECTOR];
    for (unsigned i = 0; i < THREADS; i++) runners[i] = (struct runner){.random = i, .floats = i != DIRECTOR};
    create(HELPER, steady_thread, HELPER, helper_stack + WORDS);
    start_disturbing();
#ifdef __riscv
    tick_jitter = 31;
#endif
    while (switches < wanted_switches) {
        unsigned random = next_random(&me->random) & 63;
        if (threads[VISITOR].state == FREE) create(VISITOR, brief_thread, VISITOR, visitor_stack + WORDS - 4 * random);
        if (random < 16) { send(SERVER, random); if (receive() != random * random) damage++; }
        soak_step(me);
        switches = me->switches + runners[HELPER].switches + runners[VISITOR].switches;
    }
#ifdef __riscv
    disturbances = ticks;
#endif
    print_verdict(wanted_switches);
}

/* Aims at the middle of a function, since a new thread may start at any labelled entry. */
static void saved_pc(void) {
    preempt_spinner();
    has_a_middle();
    armed = 1;
    poke((word)&SAVED_PC(&threads[HELPER]), (word)site & ~(word)1);
    released = 1;
    wait_for_exit(HELPER);
}

static void saved_context(void) {
    preempt_spinner();
    replacement = (word)hijacked;
    replace((word)helper_stack, (word)(helper_stack + WORDS));
    replace((word)&threads[HELPER], (word)&threads[HELPER + 1]);
    released = 1;
    wait_for_exit(HELPER);
}

static const struct scenario scenarios[] = {
    {"none", work}, {"switch", switch_often}, {"soak@", soak},
    {"saved-pc", saved_pc}, {"saved-context", saved_context}, {0},
};

void director_thread(word unused) { finish(run_scenario(scenarios)); }

int main(void) {
    create(DIRECTOR, director_thread, 0, director_stack + WORDS);
    create(SERVER, server_thread, 0, server_stack + WORDS);
    start_kernel();
    return 1;
}
