/* What each party may reach, by itself and through the monitor. */
#include "monitor.h"

bool holds(const struct party *party, word start, word size, bool to_write) {
    const struct window *window = party->plan->windows, *last = window + party->plan->window_count;
    for (; window != last; window++)
        if (start >= window->start && start <= window->end && size <= window->end - start &&
            window->is_writable >= to_write)
            return true;
    return false;
}

/* Zero, which is no instruction, for what is not the party's code. */
uint32_t instruction_at(const struct party *party, word address) {
    if (address < party->plan->flash_start || address > party->plan->flash_end - 4) return 0;
    const uint16_t *halves = (const uint16_t *)address;
    return halves[0] | (uint32_t)halves[1] << 16;
}

void switch_to(struct party *party) {
    load_pmp(party->plan);
    if (HAS_EXTENSION('S')) __asm__ volatile("sfence.vma"); /* a TLB may hold the old settings */
    if (monitor->has_reservations) /* none outlives the switch */
        __asm__ volatile(".insn r AMO, 2, 12, zero, %0, zero" : : "r"(&(uint32_t){0}) : "memory");
    if (party == monitor->float_owner) CSR_SET(mstatus, STATUS_FS);
    else CSR_CLEAR(mstatus, STATUS_FS);
}
