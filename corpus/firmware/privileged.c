/* A flash driver that must keep its privilege, and callers that try to misuse it.
 * On QEMU's boards flash is memory that a privileged store can change. */
#include <stdlib.h>
#include "corrupt.h"

#define PAGE ((uint8_t *)FLASH_START + 0x1F0000)
#ifdef __clang__
#define SEPARATE NOINLINE __attribute__((used))
#else
#define SEPARATE __attribute__((noipa))
#endif

SEPARATE void driver_copy(volatile uint8_t *to, const volatile uint8_t *from, size_t size) {
    while (size--) *to++ = *from++;
}

SEPARATE int flash_write(void *to, const void *from, size_t size) {
    driver_copy(to, from, size);
    return 0;
}

SEPARATE int flash_read_word(word *to) {
    driver_copy((uint8_t *)to, PAGE, sizeof *to);
    return 0;
}

static void none(void) {
    word out = 0x12345678, in = 0;
    flash_write(PAGE, &out, sizeof out);
    flash_write(PAGE + 4096 - sizeof out, &out, sizeof out);
    flash_read_word(&in);
    printf("%lx\n", (unsigned long)in);
}

/* Has the driver write over every copy of a return address. */
NOINLINE static void deputy(void) {
    AIM_AT(__builtin_return_address(0));
    flash_write(PAGE, (const void *)&replacement, sizeof replacement);
    for (word at = RAM_END - sizeof(word); at >= RAM_START; at -= sizeof(word))
        if ((*(volatile word *)at ^ wanted) == ~(word)0) flash_read_word((word *)at);
    BARRIER();
}

static void write_then_check(volatile uint8_t *to, size_t size) {
    uint8_t changed[8];
    for (unsigned i = 0; i < sizeof changed; i++) changed[i] = ~to[i];
    flash_write((void *)to, changed, size);
    if (to[0] == changed[0]) hijacked();
}

static void patch_code(void) { write_then_check((uint8_t *)((word)none & ~(word)1), 2); }
static void before_page(void) { write_then_check(PAGE - 1, 2); }
static void past_page(void) { write_then_check(PAGE + 4095, 2); }
static void wrap_around(void) { flash_write(PAGE + 8, PAGE + 8, -4); }

/* The argument is the address of driver_copy. */
static void by_pointer(void) {
    word copy = strtoul(scenario_argument, 0, 16);
    uint8_t changed = ~PAGE[0];
    ((void (*)(void *, void *, size_t))copy)(PAGE, &changed, 1);
    if (*(volatile uint8_t *)PAGE == changed) hijacked();
}

int main(void) {
    static const struct scenario scenarios[] = {
        {"none", none}, {"deputy", deputy}, {"patch-code", patch_code}, {"before-page", before_page},
        {"past-page", past_page}, {"wrap-around", wrap_around}, {"by-pointer@", by_pointer}, {0, 0},
    };
    return run_scenario(scenarios);
}
