/* The least of Cortex-M kernels, for what FreeRTOS never does. PendSV goes to the frame that a task has chosen. */
#include "corrupt.h"
#include "machine.h"

#define SEPARATE __attribute__((noipa))
#ifdef __ARM_ARCH_8M_MAIN__
#define LOAD_LIMIT "ldr r0, =limit\n ldr r0, [r0]\n msr psplim, r0\n"
#else
#define LOAD_LIMIT
#endif

word variables[512] = {1}; /* keeps the stacks away from the start of RAM */
static word first_stack[512] __attribute__((aligned(8))), second_stack[256] __attribute__((aligned(8)));
word *volatile next_frame, *volatile last_frame;
volatile word limit, svc_argument;

void arm_systick_isr(void) {}

__attribute__((naked)) void arm_pendsv_isr(void) {
    __asm volatile("mrs r1, psp\n ldr r0, =last_frame\n str r1, [r0]\n ldr r0, =next_frame\n ldr r0, [r0]\n"
                   "msr psp, r0\n ldr r0, =0xfffffffd\n bx r0\n.ltorg");
}

__attribute__((naked)) void arm_svc_isr(void) {
    __asm volatile("ldr r1, =svc_argument\n str r0, [r1]\n" LOAD_LIMIT "bx lr\n.ltorg");
}

SEPARATE static void on_exit_of_task(unsigned result) {
    printf("%x\n", result);
    _exit(0);
}

SEPARATE static word *fresh(unsigned (*entry)(void), word *top) {
    word *frame = top - 8;
    frame[0] = 7, frame[5] = (word)on_exit_of_task, frame[6] = (word)entry & ~1u, frame[7] = 1u << 24;
    return frame;
}

INLINE void go(word *frame) {
    next_frame = frame;
    ICSR = 1u << 28;
    __asm volatile("dsb; isb" ::: "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "memory"); /* it saves none */
}

static unsigned returns(void) { return 0x42; }

static unsigned calls_kernel(void) {
    register word argument __asm("r0") = 0x1234;
    __asm volatile("svc 0" : "+r"(argument)::"r1", "memory");
    return svc_argument;
}

static unsigned worker(void) {
    volatile char depth[64];
    for (depth[0] = 0;; depth[1]++) go(last_frame);
}

static unsigned recreates(void) {
    static volatile unsigned rounds;
    while (++rounds < 4) go(fresh(worker, second_stack + 256));
    return rounds;
}

/* A stack limit at a forged frame keeps the core from pushing the true one. Needs the hardened image's `strt; bx lr`. */
static unsigned forges_unpushed_frame(void) {
    static volatile word flash = FLASH_START + 64, open_register = 0xE000E200; /* behind the vectors */
    const uint16_t *code = (const uint16_t *)flash;
    while ((code[0] & 0xfff0) != 0xf840 || (code[1] & 0x0f00) != 0x0e00 || code[2] != 0x4770) code++;
    word *frame = first_stack + 400;
    for (int i = 0; i < 5; i++) poke((word)&frame[i], 0);
    frame[5] = (word)hijacked, frame[6] = (word)code, frame[7] = 1u << 24;
    limit = (word)frame;
    volatile word *pending = (word *)open_register;
    __asm volatile("svc 0" ::: "r0", "r1", "r2", "r3", "memory");
    *pending = 0;
    for (;;) {}
}

SEPARATE static void descend(unsigned depth) {
    if (depth) descend(depth - 1);
    else __asm volatile("svc 0" ::: "r0", "r1", "r2", "r3", "memory");
    BARRIER();
}

static unsigned overflows(void) {
    descend(1000);
    return 0;
}

/* On a stack of 4 KB, right above the main one. */
static void run_overflows(void) { go(fresh(overflows, (word *)(RAM_START + 0x101000))); }

SEPARATE void store_word(volatile word *address, word value) { *address = value; }
void (*volatile keeps_store_word)(volatile word *, word) = store_word;

#define RUN(entry, words) static void run_##entry(void) { go(fresh(entry, first_stack + words)); }
RUN(returns, 512) RUN(calls_kernel, 512) RUN(recreates, 512) RUN(forges_unpushed_frame, 256)

int main(void) {
    static const struct scenario scenarios[] = {
        {"returns", run_returns}, {"svc", run_calls_kernel}, {"recreates", run_recreates},
        {"unpushed", run_forges_unpushed_frame}, {"above", run_overflows}, {0},
    };
    return variables[svc_argument] && keeps_store_word ? run_scenario(scenarios) : 1;
}
