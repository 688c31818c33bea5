/* Machine mode as a party sees it: its CSRs, mret and wfi, its exceptions, and the kernel's interrupts. */
#include "monitor.h"

enum { MRET = 0x30200073, WFI = 0x10500073, SYSTEM = 0x73, WRITE = 1, SET, CLEAR, FIRST_READ_ONLY = 0xc00 };
#define KERNEL_INTERRUPTS ((word)0x888 | ~(word)0xffff) /* machine mode's, and the part's own */

static void enter_handler(struct party *party, word cause, word value) {
    struct csrs *csrs = party->csrs;
    word old = csrs->status, vector = csrs->vector;
    word status = (old & ~(STATUS_MIE | STATUS_MPIE)) | (old & STATUS_MIE) << 4 | STATUS_MPP;
    /* Nothing tracks writes to the floating-point registers, so a handler must take them to be dirty. */
    csrs->status = status & STATUS_FS ? status | STATUS_FS | INTERRUPT : status;
    csrs->epc = party->registers[PC], csrs->cause = cause, csrs->value = value;
    party->registers[PC] = (vector & ~(word)3) + (vector & 1 && cause & INTERRUPT ? 4 * cause : 0);
}

struct party *reflect(struct party *party, word cause, word value) {
    if (party != KERNEL && !party->csrs->vector) return stop(party, ENCLAVE_FAULTED, 0);
    enter_handler(party, cause, value);
    return party;
}

word pending_interrupts(uint64_t time) {
    word others = CSR_READ(mip) & KERNEL_INTERRUPTS & ~TIMER_INTERRUPT;
    return time >= monitor->kernel_alarm ? others | TIMER_INTERRUPT : others;
}

/* The part's own first, then external, software and timer interrupts. */
static word most_urgent(word pending) {
    if (pending >> 16 == 0) return pending & 1 << 11 ? 11 : pending & 1 << 3 ? 3 : 7;
    word number = __riscv_xlen - 1;
    while (!(pending >> number & 1)) number--;
    return number;
}

/* One that is pending stays masked, and `attention` has the kernel come back here when it allows interrupts. */
RARE void serve_kernel_interrupts(void) {
    struct party *kernel = KERNEL;
    word pending = pending_interrupts(now()) & kernel->interrupts, awaited = kernel->interrupts & ~pending;
    bool comes_first = awaited & TIMER_INTERRUPT && monitor->kernel_alarm < monitor->turn_end;
    set_alarm(comes_first ? monitor->kernel_alarm : monitor->turn_end);
    CSR_WRITE(mie, awaited | TIMER_INTERRUPT);
    kernel->csrs->attention = pending ? STATUS_MIE : 0;
    if (pending && kernel->csrs->status & STATUS_MIE) enter_handler(kernel, INTERRUPT | most_urgent(pending), 0);
}

static word *kept_csr(struct party *party, word number) {
    switch (number) {
    case 0x300: return &party->csrs->status;
    case 0x304: return &party->interrupts;
    case 0x305: return &party->csrs->vector;
    case 0x340: return &party->csrs->scratch;
    case 0x341: return &party->csrs->epc;
    case 0x342: return &party->csrs->cause;
    case 0x343: return &party->csrs->value;
    }
    return NULL;
}

/* Writes to these change nothing, where they are legal. user_mode.py has the same list. */
static bool read_fixed_csr(const struct party *party, word number, word *value) {
    switch (number) {
    case 0x180: case 0x302: case 0x303: case 0x306: case 0x320: case 0xf14: *value = 0; break;
    case 0x301: *value = monitor->extensions; break;
    case 0x344: *value = party == KERNEL ? pending_interrupts(now()) : 0; break;
    case 0xb00: case 0xc00: *value = CSR_READ(mcycle); break;
    case 0xb02: case 0xc02: *value = CSR_READ(minstret); break;
    case 0xc01: *value = (word)now(); break;
#if __riscv_xlen == 32
    case 0xb80: case 0xc80: *value = CSR_READ(mcycleh); break;
    case 0xb82: case 0xc82: *value = CSR_READ(minstreth); break;
    case 0xc81: *value = (word)(now() >> 32); break;
#endif
    case 0xf11: *value = CSR_READ(mvendorid); break;
    case 0xf12: *value = CSR_READ(marchid); break;
    case 0xf13: *value = CSR_READ(mimpid); break;
    default: return false;
    }
    return true;
}

RARE static bool emulate_csr(struct party *party, uint32_t code) {
    word number = code >> 20, source = code >> 15 & 31, operation = code >> 12 & 3, result = code >> 7 & 31, old;
    if ((code & 0x7f) != SYSTEM || !operation) return false;
    if (number >= FIRST_READ_ONLY && (operation == WRITE || source)) return false; /* unimp is such a write */
    word *kept = kept_csr(party, number), operand = code & 1 << 14 || !source ? source : party->registers[source];
    if (kept) {
        old = *kept;
        *kept = operation == WRITE ? operand : operation == SET ? old | operand : old & ~operand;
    } else if (!read_fixed_csr(party, number, &old)) {
        return false;
    }
    if (kept == &party->interrupts) *kept &= KERNEL_INTERRUPTS, party->csrs->attention = STATUS_MIE;
    if (result) party->registers[result] = old;
    party->registers[PC] += 4;
    return true;
}

/* The floating-point unit is off for all but the party whose values it holds. */
RARE static bool lend_floats(struct party *party) {
    if (!HAS_EXTENSION('F') || party == monitor->float_owner) return false;
    struct float_registers nobodys;
    CSR_SET(mstatus, STATUS_FS);
    swap_floats(monitor->float_owner ? &monitor->float_owner->floats : &nobodys, &party->floats, HAS_EXTENSION('D'));
    monitor->float_owner = party;
    return true;
}

struct party *emulate_privileged(struct party *party) {
    uint32_t code = instruction_at(party, party->registers[PC]);
    word status = party->csrs->status;
    if (code == MRET && (status & STATUS_MPP) == STATUS_MPP) {
        party->csrs->status = (status & ~(STATUS_MIE | STATUS_MPP)) | (status & STATUS_MPIE) >> 4 | STATUS_MPIE;
        party->registers[PC] = party->csrs->epc & ~(word)1;
        return party;
    }
    if (code == WFI) {
        party->registers[PC] += 4;
        return idle(party);
    }
    if (emulate_csr(party, code) || lend_floats(party)) return party;
    return reflect(party, ILLEGAL_INSTRUCTION, (code & 3) == 3 ? code : code & 0xffff);
}
