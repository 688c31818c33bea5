/* Firmware that takes a part of the core for itself, chosen with -DCASE_name. Unhardened, each runs to its end. */
#include <stdio.h>
#include <unistd.h>
#include "riscv.h"

enum { PMP_READ = 1, PMP_ALL = 7, PMP_NAPOT = 0x18, PMP_LOCKED = 0x80 };

static volatile int cells[8], count = 8;
NOINLINE static void put(int i, int value) { cells[i] = value; }
NOINLINE static int work(int seed) {
    for (int i = 0; i < count; i++) put(i, seed += i * seed);
    return cells[3] + cells[5];
}

#if defined CASE_pmp
static volatile int settings[16] __attribute__((aligned(64)));

int main(void) {
    settings[0] = 3;
    CSR_WRITE(pmpaddr0, (word)settings >> 2 | (sizeof settings / 8 - 1));
    CSR_WRITE(pmpaddr1, -1);
    CSR_WRITE(pmpcfg0, (PMP_NAPOT | PMP_ALL) << 8 | PMP_LOCKED | PMP_NAPOT | PMP_READ);
    printf("pmp %x %d\n", (unsigned)CSR_READ(pmpcfg0), work(settings[0]));
    return 0;
}

#elif defined CASE_user
enum { SHOW, MULTIPLY, EXIT };

TRAP_ENTRY(trap_entry, serve, "");
void serve(struct frame *frame) {
    if (CSR_READ(mcause) != USER_ECALL) _exit(1);
    if (frame->a[7] == EXIT) finish(frame->a[0]);
    if (frame->a[7] == SHOW) printf("user %d\n", (int)frame->a[0]);
    else frame->a[0] *= frame->a[1];
    CSR_WRITE(mepc, CSR_READ(mepc) + 4);
}

static void task(void) {
    for (int i = 1; i < 4; i++) ecall(SHOW, ecall(MULTIPLY, work(i), 3), 0);
    for (;;) ecall(EXIT, 0, 0);
}

int main(void) {
    CSR_WRITE(pmpaddr0, -1);
    CSR_WRITE(pmpcfg0, PMP_NAPOT | PMP_ALL);
    CSR_WRITE(mtvec, trap_entry);
    CSR_CLEAR(mstatus, STATUS_MPP);
    CSR_WRITE(mepc, task);
    __asm volatile("mret");
    __builtin_unreachable();
}

#elif defined CASE_vendor
static volatile int has_accelerator;

int main(void) {
    int value = work(2);
    if (has_accelerator) __asm volatile(".insn r 0x0b, 0, 0, %0, %0, %0" : "+r"(value)); /* custom-0 */
    printf("vendor %d\n", value);
    return 0;
}

#elif defined CASE_restart
void _start(void);

HANDLER static void restart(void) {
    _start();
}

/* The count lies in a CSR, since the start-up code clears the variables. */
int main(void) {
    word round = CSR_READ(mscratch);
    printf("restart %d %d\n", (int)round, work(round));
    CSR_WRITE(mscratch, round + 1);
    CSR_WRITE(mtvec, restart);
    if (round < 20) ecall(0, 0, 0);
    return 0;
}

#elif defined CASE_csrs
static volatile word saved_sp;

TRAP_ENTRY(trap_entry, serve, "csrw mscratch, sp");
void serve(struct frame *frame) {
    saved_sp = CSR_READ(mscratch) - (word)(frame + 1);
    CSR_WRITE(mepc, CSR_READ(mepc) + 4);
}

int main(void) {
    word delegated = work(1);
    __asm volatile("csrrc %0, medeleg, %0" : "+r"(delegated));
    CSR_WRITE(mtvec, trap_entry);
    ecall(0, 0, 0);
    printf("csrs %d %d\n", (int)delegated, (int)saved_sp);
    return 0;
}

#elif defined CASE_switch
static word trap_stack[256] __attribute__((aligned(16)));

TRAP_ENTRY(trap_entry, serve, "csrrw sp, mscratch, sp");
void serve(struct frame *frame) {
    frame->a[0] = (word)frame - (word)trap_stack < sizeof trap_stack ? work(frame->a[0]) : 0;
    CSR_WRITE(mepc, CSR_READ(mepc) + 4);
}

int main(void) {
    CSR_WRITE(mscratch, trap_stack + 256);
    CSR_WRITE(mtvec, trap_entry);
    for (int i = 1; i < 4; i++) printf("switch %d\n", (int)ecall(0, i, 0));
    return 0;
}
#endif
