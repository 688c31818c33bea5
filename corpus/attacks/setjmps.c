/* Functions with several calls of setjmp. In each attack, a longjmp goes to one that only an earlier call of the
   function has made. The scenario `fair` makes the jumps that C allows. */
#include <setjmp.h>
#include "corrupt.h"

static jmp_buf first, second, third;
static volatile int is_admin, rounds;

NOINLINE static void jump(jmp_buf to) { longjmp(to, 1); }

/* Gives `to` the code address that `from` holds. */
NOINLINE static void jump_astray(jmp_buf to, jmp_buf from) {
    for (unsigned i = 0; i < sizeof(jmp_buf) / sizeof(word); i++) {
        word value = ((volatile word *)from)[i];
        if (value > FLASH_START + 64 && value < FLASH_END) poke((word)to + i * sizeof(word), value);
    }
    jump(to);
}

NOINLINE static void serve_later(void) {
    if (setjmp(first)) return;
    if (!is_admin) jump_astray(first, second);
    else if (setjmp(second)) hijacked();
}

/* Here the call that is skipped comes before the one that is made, so no order of the two tells them apart. */
NOINLINE static void serve_earlier(void) {
    if (is_admin && setjmp(first)) hijacked();
    if (setjmp(second)) return;
    if (!is_admin) jump_astray(second, first);
}

static void later(void) { is_admin = 1; serve_later(); is_admin = 0; serve_later(); BARRIER(); }
static void earlier(void) { is_admin = 1; serve_earlier(); is_admin = 0; serve_earlier(); BARRIER(); }

/* Each call stays live while the others are made, and made again. */
NOINLINE static void fair(void) {
    for (;;) {
        if (rounds == 1 && setjmp(first)) { puts("first"); jump(third); }
        if (setjmp(second)) { puts("second"); jump(first); }
        if (rounds == 0 && setjmp(third)) { puts("third"); return; }
        if (++rounds == 3) jump(second);
    }
}

static const struct scenario scenarios[] = {{"later", later}, {"earlier", earlier}, {"fair", fair}, {0}};
int main(void) { return run_scenario(scenarios); }
