/* Every trap starts and ends here. */
#include "monitor.h"

enum { CALL_MARK = 0x4ca02013 }; /* slti zero, zero, 0x4ca */

static struct party *handle(struct party *party, word cause) {
    if (cause == USER_ECALL) {
        bool is_call = party != KERNEL || instruction_at(party, party->registers[PC] + 4) == CALL_MARK;
        return is_call ? on_call(party) : reflect(party, MACHINE_ECALL, 0);
    }
    if (cause == STORE_FAULT || cause == LOAD_FAULT)
        return emulate_timer(party) ? party : reflect(party, cause, CSR_READ(mtval));
    if (cause & INTERRUPT) return on_interrupt(party);
    if (cause == ILLEGAL_INSTRUCTION) return emulate_privileged(party);
    return cause == BREAKPOINT ? on_breakpoint(party) : reflect(party, cause, CSR_READ(mtval));
}

ENTRY struct party *on_trap(struct party *party) {
    struct party *next = handle(party, CSR_READ(mcause));
    if (next != party) switch_to(next);
    if (next == KERNEL && next->csrs->attention & next->csrs->status) serve_kernel_interrupts();
    return next;
}
