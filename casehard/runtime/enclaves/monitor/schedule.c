/* Turns, and the life of an enclave. The kernel has every other turn, and those that start at boot share the rest. */
#include "monitor.h"

enum { WIPED_AT_ONCE = 4096 };

/* Ends the kernel's enclave_run, if it is in one. */
static struct party *back_to_kernel(void) {
    if (monitor->guest) KERNEL->registers[A0] = monitor->guest->state;
    monitor->guest = NULL;
    return KERNEL;
}

RARE struct party *start_turn(struct party *party) {
    monitor->turn = party;
    monitor->turn_end = now() + table.slice;
    if (party == KERNEL) {
        serve_kernel_interrupts();
    } else {
        monitor->last_turn = party->id;
        CSR_WRITE(mie, TIMER_INTERRUPT);
        set_alarm(monitor->turn_end);
    }
    return party;
}

static struct party *next_in_line(void) {
    for (word left = table.count, id = monitor->last_turn; --left;) {
        id = id + 1 < table.count ? id + 1 : 1;
        if (table.plans[id].starts_at_boot && monitor->parties[id]->state == ENCLAVE_READY) return monitor->parties[id];
    }
    return KERNEL;
}

struct party *end_turn(void) {
    back_to_kernel();
    return start_turn(monitor->turn == KERNEL ? next_in_line() : KERNEL);
}

struct party *give_up(struct party *party) { return party != KERNEL && monitor->guest ? back_to_kernel() : end_turn(); }

/* The timer's interrupt may outlast the write to its comparator (Volume II, 3.2.1), so only the time ends a turn. */
struct party *on_interrupt(struct party *party) {
    if (now() >= monitor->turn_end) return end_turn();
    if (monitor->turn != KERNEL) return party;
    back_to_kernel();
    serve_kernel_interrupts();
    return KERNEL;
}

RARE struct party *idle(struct party *party) {
    if (party != KERNEL) return give_up(party);
    if (pending_interrupts(now()) & party->interrupts) return party;
    if (next_in_line() != KERNEL) return end_turn();
    serve_kernel_interrupts();
    if (!party->csrs->attention) __asm__ volatile("wfi");
    return party;
}

struct party *stop(struct party *party, word state, word code) {
    party->state = state, party->exit_code = code;
    return give_up(party);
}

RARE void forget(struct party *enclave) {
    memset(enclave->registers, 0, sizeof enclave->registers);
    memset(&enclave->state, 0, sizeof *enclave - offsetof(struct party, state));
    if (monitor->float_owner == enclave) monitor->float_owner = NULL;
}

/* Says whether it is done. */
RARE bool create_further(struct party *enclave) {
    const struct plan *plan = enclave->plan;
    word start = plan->ram_start + enclave->wiped, left = plan->ram_end - start;
    word size = left < WIPED_AT_ONCE ? left : WIPED_AT_ONCE;
    memset((void *)start, 0, size);
    enclave->wiped += size;
    if (size < left) return false;
    enclave->registers[PC] = plan->entry;
    enclave->state = ENCLAVE_READY;
    return true;
}
