/* Ways to name code that a lifter can miss. Hardened, it must print exactly the same lines. */
#include <alloca.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include "board.h"

static volatile int one = 1, sink;
static const int weights[5] = {3, 5, 7, 11, 13};
NOINLINE int weight(int i) { return weights[i]; }

/* Without -fdata-sections, the table lies at an offset from an anchor that it shares with `weights`. */
NOINLINE int threaded(const unsigned char *op, int value) {
    static const void *const labels[] = {&&end, &&triple, &&flip, &&less};
    goto *labels[*op++];
triple: value *= weight(0); goto *labels[*op++];
flip: value ^= 77; goto *labels[*op++];
less: value -= 9; goto *labels[*op++];
end: return value;
}

/* No frame, so with -fPIC the table jump looks like a tail call. */
NOINLINE int frameless_switch(const unsigned char *op, int value) {
    for (;;) switch (*op++) {
        case 0: return value;        case 1: value *= 3; break;  case 2: value ^= 77; break;
        case 3: value -= 9; break;   case 4: value <<= 3; break; case 5: value += 5; break;
        case 6: break;               case 7: value = ~value; break;
    }
}

/* The only comparison before the table is about something else. */
struct message { unsigned char kind; int value; };
NOINLINE void unbounded_switch(const struct message *message, unsigned channel) {
    if (channel > 2) { puts("bad channel"); return; }
    switch (message->kind) {
    case 0: sink = message->value + channel; break;  case 1: sink = message->value * 3; break;
    case 2: sink = message->value ^ 77; break;       case 3: sink = message->value - channel; break;
    case 4: sink = message->value << channel; break; case 5: sink = message->value / 7; break;
    default: __builtin_unreachable();
    }
}

/* With -mpure-code, the two halves of each pointer may lie in different IT blocks. */
NOINLINE int fivefold(int x) { return x * 5; }
NOINLINE int ninefold(int x) { return x * 9; }
struct operations { int (*read)(int), (*write)(int), count; };
NOINLINE void set_default(struct operations *o, int n) { if (!o->read) { sink = n; o->read = fivefold; } o->count = n; }
NOINLINE void set_if_one(struct operations *o, int n) { if (n == 1) { o->count = n + 5; o->write = 0; o->read = ninefold; } sink++; }

#ifdef __arm__
static void read_status(void) { unsigned status; __asm volatile("mrs %0, xpsr" : "=r"(status)); sink = status & 0x1FF; }
#else
static void read_status(void) { unsigned long status; __asm volatile("csrr %0, mstatus" : "=r"(status)); sink = status & 8; }
#endif
static void (*volatile callback)(void) = read_status;

static volatile int ticks;
void arm_systick_isr(void) { ticks++; }

NOINLINE int fill(char *bytes, int n, int a, int b, int c, int d) { memset(bytes, a, n); return bytes[0] + b + c + d; }
NOINLINE int arrays_and_stacked_arguments(int n) {
    int sum = 0;
    for (int i = 1; i < n; i++) { char bytes[i * 7]; sum += fill(bytes, sizeof bytes, i, n, sum, 3); }
    return sum;
}
NOINLINE int sometimes_alloca(int n) { char small[16]; return fill(n > 16 ? alloca(n) : small, n, 1, 2, 3, 4); }
NOINLINE int aligned_frame(int n) { char bytes[40] __attribute__((aligned(32))); return fill(bytes, n, 1, 2, 3, 4) + ((uintptr_t)bytes & 31); }

static jmp_buf again;
NOINLINE void jump_if(int value) { if (value) longjmp(again, value); }

/* Library functions that are linked but never used must not stand in the way. */
#ifdef __arm__
void unused_set_psp(unsigned top) { __asm volatile("msr psp, %0" ::"r"(top)); }
void unused_mpu_disable(void) { REG(0xE000ED94) = 0; }

__attribute__((noipa)) void set_vector_table(unsigned base, unsigned offset) { REG(0xE000ED08) = base | (offset & 0x1FFFFF80); }
#else
void unused_set_sp(unsigned long top) { __asm volatile("mv sp, %0" ::"r"(top)); }
void unused_pmp_disable(void) { __asm volatile("csrw pmpcfg0, zero"); }

static void (*volatile tick)(void) = arm_systick_isr;
#endif

/* Another core's firmware, as data: it must stay as it is, however much it looks like ours. */
extern const unsigned char carried[], carried_end[];
__asm(".section .rodata.carried, \"a\"\n.balign 4\ncarried: .rept 8\n"
#ifdef __arm__
      ".short 0xb510, 0xf000, 0xf801, 0xbd10, 0xb510, 0x3001, 0xbd10, 0xbf00\n"
#else
      ".word 0xff010113, 0x00112623, 0x010000ef, 0x00c12083, 0x01010113, 0x00008067, 0x00150513, 0x00008067\n"
#endif
      ".endr\ncarried_end:\n.text");

int main(void) {
    static const unsigned char short_program[] = {1, 2, 3, 1, 0}, long_program[] = {1, 2, 3, 4, 5, 6, 7, 0};
    printf("jumps %d %d %d\n", threaded(short_program, 3), frameless_switch(long_program, one), weight(one));
    for (volatile int i = 0; i < 6; i++) {
        unbounded_switch(&(struct message){i, 100}, i & 1);
        printf("case %d\n", sink);
    }
    struct operations operations = {0};
    set_default(&operations, one);
    printf("halves %d %d\n", operations.read(one), fivefold(one) + ninefold(one));
    set_if_one(&operations, one);
    callback();
#ifdef __arm__
    set_vector_table(FLASH_START, 0);
    ((void (**)(void))REG(0xE000ED08))[15]();
#else
    tick();
#endif
    printf("pointers %d %d %d\n", operations.read(one), sink, ticks);
    printf("frames %d %d %d\n", arrays_and_stacked_arguments(5 * one), sometimes_alloca(one) + sometimes_alloca(45 * one), aligned_frame(one));
    unsigned sum = 0;
    for (const volatile unsigned char *at = carried; at < carried_end; at++) sum = sum * 31 + *at;
    printf("carried %x\n", sum);
    if (!setjmp(again)) jump_if(one);
    return 0;
}
