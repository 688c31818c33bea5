/* Two threads that take turns by a system call. A thread's registers are saved on its own stack. */
#define ON_CALL on_call
#include "board.h"

enum { WORDS = 256 };
__attribute__((aligned(1024))) word first_stack[WORDS], second_stack[WORDS];
static word *saved[2];
static int running = -1;

/* Takes the stack pointer of the thread that yields, and returns that of the other. */
__attribute__((used)) word *schedule(word *sp) {
    if (running >= 0) saved[running] = sp;
    running = running == 0;
    return saved[running];
}

#ifdef __arm__
enum { FRAME = 12, SAVED_PC = 10 }; /* r4 to r7, below what the core pushes; the threads are built without r8 to r11 */
#define YIELD() __asm volatile("svc 0" ::: "memory")

__attribute__((naked)) void on_call(void) {
    __asm(".syntax unified; mrs r0, psp; subs r0, #16; mov r1, r0; stmia r1!, {r4-r7}; bl schedule;"
          "ldmia r0!, {r4-r7}; msr psp, r0; movs r0, #2; mvns r0, r0; bx r0");
}

static void start_kernel(void) {
    first_stack[WORDS - 1] = second_stack[WORDS - 1] = 1 << 24;
    first_stack[WORDS - 3] = second_stack[WORDS - 3] = (word)stop;
    __asm volatile("msr psp, %0" ::"r"(first_stack + 16));
    YIELD();
}
#else
enum { FRAME = 32, SAVED_PC = 0 }; /* slot n holds xn */
#define YIELD() __asm volatile("ecall" ::: "memory")
#if __riscv_xlen == 64
#define SIZES ".set SIZE, 8; .macro save r, at; sd \\r, \\at; .endm; .macro load r, at; ld \\r, \\at; .endm;"
#else
#define SIZES ".set SIZE, 4; .macro save r, at; sw \\r, \\at; .endm; .macro load r, at; lw \\r, \\at; .endm;"
#endif
#define EACH(what) ".irp n, 1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31;" \
    what " x\\n, \\n*SIZE(sp); .endr;"

__attribute__((naked, aligned(4))) static void on_call(void) {
    __asm(SIZES "addi sp, sp, -32*SIZE;" EACH("save") "csrr t0, mepc; addi t0, t0, 4; save t0, 0(sp);"
          "mv a0, sp; la sp, stack_top; call schedule; mv sp, a0;"
          "load t0, 0(sp); csrw mepc, t0;" EACH("load") "addi sp, sp, 32*SIZE; mret");
}

static void start_kernel(void) {
    first_stack[WORDS - FRAME + 1] = second_stack[WORDS - FRAME + 1] = (word)stop;
    __asm volatile("csrw mtvec, %0" ::"r"(on_call));
    YIELD();
}
#endif

OPAQUE static void take_turn(const char *name) { say(name); YIELD(); }

void first_thread(void) {
    for (int turn = 0; turn < 3; turn++) take_turn("tick ");
    say("\n");
    stop(0);
}

void second_thread(void) { for (;;) take_turn("tock "); }

OPAQUE static void create(int index, void (*entry)(void), word *stack) {
    saved[index] = stack + WORDS - FRAME;
    saved[index][SAVED_PC] = (word)entry & ~1ul;
}

int main(void) {
    create(0, first_thread, first_stack);
    create(1, second_thread, second_stack);
    start_kernel();
    return 1;
}
