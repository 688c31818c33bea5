/* Start-up code and a console for QEMU's boards. It uses no library, so all that the stored images hold is ours. */
#pragma once

typedef unsigned long word;
#define REG(address) (*(volatile unsigned *)(address))
#define OPAQUE __attribute__((noipa))

extern word data_load[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);

OPAQUE static void host(word call, const void *argument) {
#ifdef __arm__
    register word first __asm("r0") = call;
    register const void *second __asm("r1") = argument;
    __asm volatile("bkpt 0xab" : "+r"(first) : "r"(second) : "memory");
#else
    register word first __asm("a0") = call;
    register const void *second __asm("a1") = argument;
    __asm volatile(".balign 16; .option push; .option norvc; slli zero, zero, 31; ebreak; srai zero, zero, 7; .option pop"
                   : "+r"(first) : "r"(second) : "memory");
#endif
}

OPAQUE void say(const char *text) { host(4, text); }

OPAQUE void stop(word status) {
    word reason[] = {0x20026, status};
    for (;;) host(0x20, reason);
}

OPAQUE void say_hex(unsigned number, int digits) {
    char text[9];
    text[digits] = 0;
    for (; digits--; number >>= 4) text[digits] = "0123456789abcdef"[number & 15];
    say(text);
}

__attribute__((used)) void start(void) {
    volatile word *to = data_start;
    for (const word *from = data_load; to < data_end;) *to++ = *from++;
    while (to < bss_end) *to++ = 0;
    stop(main());
}

#ifdef __arm__
static void unexpected(void) { stop(70); }
#ifndef ON_CALL
#define ON_CALL unexpected
#endif
#ifndef ON_INTERRUPT
#define ON_INTERRUPT unexpected
#endif
void on_call(void), on_interrupt(void);
__attribute__((naked)) void reset(void) { __asm("bl start"); }
__attribute__((section(".start"), used)) static void (*const vectors[24])(void) = {
    (void *)stack_top, reset, [2 ... 23] = unexpected, [7 ... 10] = 0, [11] = ON_CALL, [13] = 0, [22] = ON_INTERRUPT};

static inline void raise_interrupt(void) {
    REG(0xE000E100) = REG(0xE000E200) = 1 << 6;
    __asm volatile("dsb; isb" ::: "memory");
}
#else
__attribute__((naked, section(".start"))) void reset(void) { __asm("la sp, stack_top; j start"); }
#endif
