/* What RISC-V firmware does that C alone does not show. Hardened, it must print exactly the same lines. */
#include <stdio.h>
#include <unistd.h>
#include "riscv.h"

void vector_table(void);
word far_integer(void), near_integer(void);
int outlined_leaf(int, int *), outlined_caller(int, int *), signed_third(int), unrelaxed(int);
int absolute_switch(word, int), relative_switch(word, int);
__asm(".globl far_number, near_number\n.set far_number, 0x12345678\n.set near_number, 0x80000124");

static volatile int one = 1;
int doubled(int x) { return 2 * x; }

/* Each handler appends a digit, so the number tells the order in which they ran. */
static volatile unsigned trace;
NOINLINE static void note(unsigned digit) { trace = trace * 10 + digit; }
static void show_trace(const char *name) { printf("%s %u\n", name, trace); trace = 0; }

void unexpected_trap(void) { printf("unexpected trap %lx\n", (unsigned long)CSR_READ(mcause)); _exit(1); }

TRAP_ENTRY(exception_entry, on_exception, "");
void on_exception(struct frame *frame) {
    word cause = CSR_READ(mcause), pc = CSR_READ(mepc);
    if (cause == MACHINE_ECALL) {
        frame->a[0] = frame->a[7] ? frame->a[0] - frame->a[1] : frame->a[0] + frame->a[1];
        CSR_WRITE(mepc, pc + 4);
    } else if (cause == ILLEGAL_INSTRUCTION || cause == BREAKPOINT) {
        note(cause);
        CSR_WRITE(mepc, pc + ((*(const uint16_t *)pc & 3) == 3 ? 4 : 2));
    } else unexpected_trap();
}

NOINLINE static void exceptions(void) {
    word sum = ecall(0, 40, 2 * one);
    printf("ecall %d %d\n", (int)sum, (int)ecall(1, sum, 50));
    __asm volatile("unimp" ::: "memory");
    note(1);
    __asm volatile("ebreak" ::: "memory");
    note(1);
    __asm volatile("csrw mhartid, zero" ::: "memory"); /* read-only, and four bytes long on any core */
    show_trace("skipped");
}

static volatile int ticked, nest;
HANDLER void timer_handler(void) { REG(MTIMECMP + 4) = ~0u; ticked = 1; note(7); }

HANDLER void software_handler(void) {
    MSIP = 0;
    note(4);
    if (!nest) return;
    word pc = CSR_READ(mepc), status = CSR_READ(mstatus);
    REG(MTIMECMP) = REG(COUNTER) + 3;
    REG(MTIMECMP + 4) = ticked = 0;
    CSR_SET(mie, TIMER_INTERRUPT);
    __asm volatile("csrsi mstatus, 8" ::: "memory");
    while (!ticked) {}
    note(ecall(0, 2, 3));
    CSR_WRITE(mstatus, status);
    CSR_WRITE(mepc, pc);
}

static void raise_software(void) { MSIP = 1; while (MSIP) {} }

NOINLINE static word enter_critical(void) {
    word status;
    __asm volatile("csrrci %0, mstatus, 8" : "=r"(status)::"memory");
    return status & STATUS_MIE;
}
NOINLINE static void leave_critical(word enabled) { CSR_SET(mstatus, enabled); }

NOINLINE static void interrupts(void) {
    CSR_SET(mie, SOFTWARE_INTERRUPT);
    CSR_SET(mstatus, STATUS_MIE);
    raise_software();
    nest = 1;
    raise_software();
    nest = 0;
    show_trace("nested");

    word outer = enter_critical(), inner = enter_critical();
    MSIP = 1;
    note(1);
    leave_critical(inner);
    note(2);
    leave_critical(outer);
    while (MSIP) {}
    printf("enabled %d %d\n", (int)outer, (int)inner);
    show_trace("critical");
}

/* Only an argument says that these are handlers. */
HANDLER static void first_handler(void) { MSIP = 0; note(8); }
HANDLER static void second_handler(void) { MSIP = 0; trace += 9000; }
NOINLINE void install_handler(void (*handler)(void)) { CSR_WRITE(mtvec, handler); }

NOINLINE static void direct_mode(void) {
    word vectored = CSR_READ(mtvec);
    install_handler(first_handler);
    raise_software();
    printf("mtvec %d %d\n", vectored == (word)vector_table + 1, CSR_READ(mtvec) == (word)first_handler);
    install_handler(second_handler);
    raise_software();
    CSR_WRITE(mtvec, vectored);
    raise_software();
    show_trace("direct");
}

NOINLINE static void scratch_register(void) {
    CSR_WRITE(mscratch, 0x1234 * one);
    raise_software();
    word before = CSR_SWAP(mscratch, ecall(0, 5, 6));
    printf("mscratch %x %x\n", (unsigned)before, (unsigned)CSR_READ(mscratch));
    trace = 0;
}

#ifdef __riscv_atomic
NOINLINE int add_up_to(int *cell, int step, int limit) {
    int value, failed;
    __asm volatile("1: lr.w.aq %0, (%2); add %0, %0, %3; blt %4, %0, 2f; sc.w.rl %1, %0, (%2); bnez %1, 1b; 2:"
                   : "=&r"(value), "=&r"(failed) : "r"(cell), "r"(step), "r"(limit) : "memory");
    return value;
}

NOINLINE void update(word *cell) {
    word seen = __atomic_fetch_add(cell, 5, __ATOMIC_SEQ_CST);
    seen += __atomic_fetch_or(cell, 0x30, __ATOMIC_ACQUIRE);
    seen += __atomic_fetch_and(cell, 0x1E, __ATOMIC_RELEASE);
    __atomic_fetch_xor(cell, seen, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(cell, &seen, seen * 3, 1, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {}
}

static void atomics(void) {
    static int counter;
    static word shared = 1;
    word local = 2;
    while (add_up_to(&counter, 7 * one, 30) <= 30) {}
    update(&shared);
    update(&local);
    printf("atomics %d %d %d\n", counter, (int)local, (int)__atomic_exchange_n(&shared, 0, __ATOMIC_SEQ_CST));
}
#else
static void atomics(void) {}
#endif

__thread int thread_count = 5;
__thread short thread_cells[8];
NOINLINE static void count_locally(int i) { thread_cells[i & 7] += thread_count++; }

NOINLINE void store_misaligned(unsigned char *at, word value) {
    __asm volatile("sh %1, 1(%0); sw %1, 3(%0);" TEXT(STORE) " %1, 9(%0)" ::"r"(at), "r"(value) : "memory");
}

static void memory(void) {
    for (int i = 0; i < 11 * one; i++) count_locally(i);
    printf("thread %d %d %d\n", thread_count, thread_cells[2], thread_cells[7]);
    static unsigned char bytes[24] __attribute__((aligned(8)));
    unsigned sum = 0;
    store_misaligned(bytes, 0x11223344 * one);
    for (unsigned i = 0; i < sizeof bytes; i++) sum = sum * 31 + bytes[i];
    printf("misaligned %x\n", sum);
}

int main(void) {
    CSR_WRITE(mtvec, (word)vector_table + 1);
    exceptions();
    interrupts();
    direct_mode();
    scratch_register();
    atomics();
    memory();
    printf("integers %lx %lx\n", (unsigned long)far_integer(), (unsigned long)near_integer());
    int stored, leaf = outlined_leaf(3, &stored), caller = outlined_caller(4, &stored);
    printf("outlined %d %d %d\n", leaf, caller, stored);
    printf("calls %d %d %d\n", signed_third(100), signed_third(-50), unrelaxed(5));
    for (int i = 0; i < 5; i++) printf("tables %d %d\n", absolute_switch(i, 9), relative_switch(i, 9));
    return 0;
}
