/* Calls through constant tables, in the ways that firmware makes them, and attacks on them.
 * An attack takes its addresses from the command line, as in "pointer@1a5", so that the image does not hold them. */
#define WANT_INTERRUPTS
#include <stdlib.h>
#include "corrupt.h"

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

typedef void (*action)(void);
static volatile unsigned sum, zero, is_attacked;

#define ENTRY(name, number) APART static void name(void) { if (is_attacked) hijacked(); sum = sum * 31 + number; }
#define FOUR(name, n) ENTRY(name##0, n) ENTRY(name##1, n + 1) ENTRY(name##2, n + 2) ENTRY(name##3, n + 3)
#define ALL(name) name##0, name##1, name##2, name##3
#define EACH(index) for (unsigned index = zero; index < 4 + zero; index++)

void on_interrupt(void) { if (is_attacked) hijacked(); sum++; }

/* Each of these also gets to a call by some other way, and must keep its label. */
FOUR(passed, 40) FOUR(copied, 50) FOUR(returned, 60) FOUR(listed, 70) FOUR(nested, 80) FOUR(biased, 90) FOUR(both, 100)
static const action to_pass[] = {ALL(passed)}, to_copy[] = {ALL(copied)}, to_return[] = {ALL(returned)};
static const action to_list[] = {ALL(listed)}, from_key[] = {ALL(biased)}, also_named[] = {ALL(both)};
static const struct driver { unsigned size; action actions[4]; } driver = {4, {ALL(nested)}};
static const action *volatile in_variable = to_list;
static action volatile pointer = do_nothing;

APART static void call_from(const action *table, unsigned index) { table[index](); }
APART static void call_driver(const struct driver *given, unsigned index) { given->actions[index](); }
APART static action look_up(unsigned index) { return to_return[index & 3]; }
APART static void call_key(unsigned key) { from_key[key - '0'](); }
APART static void call_directly(unsigned index) {
    to_pass[index & 3](), to_copy[index & 3](), to_return[index & 3](), to_list[index & 3]();
    from_key[index & 3](), also_named[index & 3](), driver.actions[index & 3]();
}
APART static void copy_entry(unsigned index) { pointer = to_copy[index & 3]; }
APART static void name_entry(void) { pointer = both2; }

/* Only the call through its table needs each of these. GCC lays them out first, so no pointer above leads here. */
FOUR(walked, 10) FOUR(masked, 20) FOUR(compared, 30)
static const struct row { const char *name; action run; } rows[] = {
    {"first", walked0}, {"second", walked1}, {"third", walked2}, {"fourth", walked3}, {0},
};
static const action by_mask[] = {ALL(masked)}, by_comparison[] = {ALL(compared)};
APART static void call_masked(unsigned index) { by_mask[index & 3](); }
APART static void call_compared(unsigned index) { if (index < 4) by_comparison[index](); BARRIER(); }

/* The bug changes the copy of `row` that this function saves on the stack. */
static volatile word is_row_wanted;
APART static void before_row(void) {
    volatile word here = 0;
#ifdef __arm__
    __asm volatile("" ::: "r4", "r5", "r6");
#else
    __asm volatile("" ::: "s0", "s1", "s2");
#endif
    if (is_row_wanted) replace((word)&here, (word)&here + 64), is_attacked = 1;
    BARRIER();
}
APART static void call_rows(void) {
    for (const struct row *row = rows; row->name; row++) before_row(), row->run();
}

static void everything(void) {
    enable_interrupts();
    raise_interrupt();
    call_rows();
    EACH(index) {
        call_masked(index), call_compared(index), call_directly(index), call_key('0' + index);
        call_from(to_pass, index), call_driver(&driver, index), look_up(index)(), in_variable[index]();
        copy_entry(index), pointer();
    }
    name_entry(), pointer();
    printf("%u\n", sum);
}

static void change_pointer(void) {
    poke((word)&pointer, strtoul(scenario_argument, 0, 16));
    is_attacked = 1;
    pointer();
}

/* "row@ROWS:FUNCTION" makes the call through `rows` take its target from a forged row. */
static void forge_row(void) {
    static volatile word forged[8];
    char *rest;
    wanted = ~(word)strtoul(scenario_argument, &rest, 16);
    for (unsigned at = 0; at < 8; at++) forged[at] = strtoul(rest + 1, 0, 16);
    replacement = (word)&forged[4];
    is_row_wanted = 1;
    call_rows();
}

#ifdef __arm__
/* Compares a vector with its handler, as FreeRTOS does. */
static void check_vector(void) { if (((action *)REG(0xE000ED08))[14] != arm_pendsv_isr) _exit(3); }
#else
static void check_vector(void) {}
#endif

int main(void) {
    static const struct scenario scenarios[] = {
        {"none", everything}, {"pointer@", change_pointer}, {"row@", forge_row}, {"vector", check_vector}, {0},
    };
    return run_scenario(scenarios);
}
