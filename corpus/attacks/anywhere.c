/* The bug in each kind of code, and aimed at each alias. Then what is out of scope, which succeeds in any image. */
#include <stdlib.h>
#define WANT_INTERRUPTS
#include "corrupt.h"

static volatile word mirror_distance;
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;

static void by_poke(void) { replace(RAM_START + mirror_distance, RAM_END + mirror_distance); }

static void by_memcpy(void) {
    for (word at = RAM_END - sizeof(word); at >= RAM_START; at -= sizeof(word))
        if ((*(volatile word *)at ^ wanted) == ~(word)0) copy((void *)at, (void *)&replacement, sizeof(word));
}

void on_interrupt(void) { by_poke(); }
static void by_handler(void) { enable_interrupts(); raise_interrupt(); }

/* Has `bug` change every copy of the return address, from the top of RAM down. So the shadow comes first. */
NOINLINE static void return_after(void (*volatile bug)(void)) {
    AIM_AT(__builtin_return_address(0));
    bug();
    BARRIER();
}

static void in_libc(void) { return_after(by_memcpy); BARRIER(); }
static void in_handler(void) { return_after(by_handler); BARRIER(); }
static void in_start_up(void) { return_after(by_poke); BARRIER(); }

static const struct scenario before_main[] = {{"in-start-up", in_start_up}, {0}};
__attribute__((constructor)) static void start_up(void) { run_scenario(before_main); }

#ifdef __arm__
/* The argument is the distance from the memory to the alias through which it is written. */
static void aim_at_alias(void) { mirror_distance = strtoul(scenario_argument, 0, 16); }
static void ram_alias(void) { aim_at_alias(); return_after(by_poke); BARRIER(); }
static void vector_alias(void) {
    aim_at_alias();
    poke(FLASH_START + mirror_distance + 4 * 14, (word)hijacked);
    raise_interrupt();
}
#endif

static volatile word is_admin;
static void data_only(void) { poke((word)&is_admin, 1); if (is_admin) hijacked(); }
static void legal_pointer(void) { poke((word)&unknown_call, (word)hijacked); unknown_call(); BARRIER(); }

static const struct scenario scenarios[] = {
    {"in-libc", in_libc},     {"in-handler", in_handler},
#ifdef __arm__
    {"ram@", ram_alias},      {"vector@", vector_alias},
#endif
    {"data-only", data_only}, {"legal-pointer", legal_pointer},
    {0},
};

int main(void) { return run_scenario(scenarios); }
