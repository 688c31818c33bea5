/* The monitor owns the timer. Everybody may read it, and the kernel has a comparator that only seems real. */
#include "monitor.h"

struct access { word address, size, data, length; bool is_store, is_signed; };

uint64_t now(void) {
    volatile word *time = (volatile word *)(word)table.mtime;
#if __riscv_xlen == 64
    return *time;
#else
    for (;;) {
        word high = time[1], low = time[0];
        if (high == time[1]) return (uint64_t)high << 32 | low;
    }
#endif
}

void set_alarm(uint64_t time) {
    volatile word *compare = (volatile word *)(word)table.mtimecmp;
#if __riscv_xlen == 32
    compare[0] = ~0u;
    compare[1] = (word)(time >> 32);
#endif
    compare[0] = (word)time;
}

/* Loads and stores of words and doublewords. Not every core gives the address in mtval. */
static bool decode_access(const struct party *party, uint32_t code, struct access *access) {
    word base, kind = code >> 12 & 7;
    long offset = (int32_t)code >> 20;
    if ((code & 0x5f) == 0x03) {
        access->is_store = code & 0x20, access->length = 4, base = code >> 15 & 31;
        access->data = code >> (access->is_store ? 20 : 7) & 31;
        if (access->is_store) offset = (offset & ~31) | (code >> 7 & 31);
    } else if ((code & 0x4003) == 0x4000) {
        access->is_store = code & 0x8000, access->length = 2, base = 8 + (code >> 7 & 7);
        access->data = 8 + (code >> 2 & 7), kind = code >> 13 & 3;
        offset = (code >> 7 & 0x38) | (kind == 2 ? (code >> 4 & 4) | (code << 1 & 0x40) : code << 1 & 0xc0);
    } else {
        return false;
    }
    access->size = 1 << (kind & 3), access->is_signed = kind < 4;
    access->address = party->registers[base] + offset;
    return base && access->size >= 4 && access->size <= WORD && access->address % access->size == 0;
}

static bool emulate_access(struct party *party) {
    struct access access;
    uint64_t time, *whole = &monitor->kernel_alarm;
    if (!decode_access(party, instruction_at(party, party->registers[PC]), &access)) return false;
    word device = access.address & ~(word)7;
    if (device != table.mtimecmp || party != KERNEL) {
        if (device != table.mtime || access.is_store) return false;
        time = now(), whole = &time;
    }
    uint32_t *half = (uint32_t *)((word)whole + access.address % 8);
    if (access.is_store) {
        word value = access.data ? party->registers[access.data] : 0;
        if (access.size == 4) *half = (uint32_t)value;
        else *whole = value;
        party->csrs->attention = STATUS_MIE;
    } else if (access.data) {
        word extended = access.is_signed ? (word)(int32_t)*half : *half;
        party->registers[access.data] = access.size > 4 ? (word)*whole : extended;
    }
    party->registers[PC] += access.length;
    return true;
}

/* RV32 takes three accesses in a row to read the time or set the comparator, and they share one trap. */
bool emulate_timer(struct party *party) {
    word done = 0;
    while (done < (WORD == 4 ? 3 : 1) && emulate_access(party)) done++;
    return done;
}
