/* A round-robin kernel with synchronous messages. Its switch is in parts/switch.S. */
#pragma once
#include "corrupt.h"
#include "machine.h"

enum call { YIELD, SEND, RECEIVE, EXIT };
enum { THREADS = 4, TICK = 20000 / COUNTER_STEP };

struct thread {
#ifdef __arm__
    word *frame, exc_return, r4_to_r11[8], s16_to_s31[16];
#else
    word registers[32];
#endif
    volatile enum { FREE, READY, RECEIVING } state;
};

#ifdef __arm__
#define ARGUMENTS(thread) ((thread)->frame)
#define SAVED_PC(thread) ((thread)->frame[6])
#define CALL_INSTRUCTION "svc 0"
#define ARGUMENT_REGISTER(n) __asm("r" #n)
#else
#define ARGUMENTS(thread) (&(thread)->registers[10])
#define SAVED_PC(thread) ((thread)->registers[0])
#define CALL_INSTRUCTION "ecall"
#define ARGUMENT_REGISTER(n) __asm("a" #n)
#endif

struct thread threads[THREADS], *current;
static volatile unsigned ticks;

INLINE word system_call(enum call call, word thread, word message) {
    register word first ARGUMENT_REGISTER(0) = call, second ARGUMENT_REGISTER(1) = thread,
                  third ARGUMENT_REGISTER(2) = message;
    __asm volatile(CALL_INSTRUCTION : "+r"(first) : "r"(second), "r"(third) : "memory");
    return first;
}

static void yield(void) { system_call(YIELD, 0, 0); }
static void send(unsigned thread, word message) { while (!system_call(SEND, thread, message)) {} }
static word receive(void) { return system_call(RECEIVE, 0, 0); }

/* Where a thread's entry returns to. */
static void thread_exit(void) { for (;;) system_call(EXIT, 0, 0); }

static void create(unsigned index, void (*entry)(word), word argument, word *top) {
    struct thread *thread = &threads[index];
#ifdef __arm__
    thread->frame = top - 8;
    thread->frame[5] = (word)thread_exit;
    thread->frame[7] = 1u << 24;
    thread->exc_return = 0xFFFFFFFD;
#else
    thread->registers[1] = (word)thread_exit;
    thread->registers[2] = (word)top;
#endif
    SAVED_PC(thread) = (word)entry & ~(word)1;
    ARGUMENTS(thread)[0] = argument;
    BARRIER();
    thread->state = READY;
}

/* There is no idle thread: some thread must always be ready. */
static struct thread *choose_next(void) {
    do current = current == &threads[THREADS - 1] ? threads : current + 1;
    while (current->state != READY);
    return current;
}

static struct thread *serve_call(void) {
    word *arguments = ARGUMENTS(current);
    if (arguments[0] == SEND) {
        struct thread *receiver = &threads[arguments[1]];
        arguments[0] = receiver->state == RECEIVING;
        if (arguments[0]) {
            ARGUMENTS(receiver)[0] = arguments[2]; /* the result of its call, in its saved state */
            receiver->state = READY;
        }
    } else if (arguments[0] != YIELD) {
        current->state = arguments[0] == RECEIVE ? RECEIVING : FREE;
    }
    return choose_next();
}

#ifdef __arm__
static struct thread boot; /* takes main's registers, and is never resumed */

struct thread *on_tick(void) { ticks++; return choose_next(); }
struct thread *on_call(void) {
    if (current != &boot) return serve_call();
    SYSTICK_RELOAD = TICK;
    SYSTICK_CONTROL = 7;
    return current = threads;
}

static void start_kernel(void) {
    REG(0xE000ED1C) = REG(0xE000ED20) = 0xC0u << 24; /* SVC and SysTick are the least urgent, and equally so */
    current = &boot;
    yield();
}
#else
word trap_stack[256] __attribute__((aligned(16)));
static volatile unsigned tick_jitter; /* a mask: the period varies by this much */
void trap_entry(void), start_first(word *registers, word *trap_stack_top);

INLINE void copy_registers(volatile word *to, const word *from) { for (int i = 0; i < 32; i++) to[i] = from[i]; }

void on_trap(word *frame) {
    long cause;
    __asm volatile("csrr %0, mcause" : "=r"(cause));
    copy_registers(current->registers, frame);
    if (cause < 0) {
        ticks++;
        interrupt_after(tick_jitter ? 12 + (ticks * 2654435761u >> 16 & tick_jitter) : TICK);
        choose_next();
    } else if (cause == 11) {
        SAVED_PC(current) += 4;
        serve_call();
    } else {
        sys_semihost_write0("FAULT\n");
        _exit(70);
    }
    copy_registers(frame, current->registers);
}

static void start_kernel(void) {
    interrupt_after(TICK);
    __asm volatile("csrw mtvec, %0; csrs mie, %1" ::"r"(trap_entry), "r"(0x80));
    current = threads;
    start_first(current->registers, trap_stack + 256);
}
#endif
