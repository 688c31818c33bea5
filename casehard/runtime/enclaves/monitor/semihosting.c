/* A debugger reads and writes past the PMP, so only a few calls reach it, and only with the caller's own memory. */
#include "monitor.h"

enum { BEFORE_EBREAK = 0x01f01013, EBREAK = 0x00100073, BEHIND_EBREAK = 0x40705013, NORMAL_EXIT = 0x20026 };
enum {
    SYS_OPEN = 1, SYS_CLOSE, SYS_WRITEC, SYS_WRITE0, SYS_WRITE, SYS_READ, SYS_FLEN = 0x0c, SYS_CLOCK = 0x10, SYS_TIME,
    SYS_GET_CMDLINE = 0x15, SYS_EXIT = 0x18, SYS_EXIT_EXTENDED = 0x20,
};
enum { LONGEST_TEXT = 4096 };

static bool holds_block(const struct party *party, word block, word count, bool to_write) {
    return block % WORD == 0 && holds(party, block, count * WORD, to_write);
}

/* QEMU 7.2 finds no end to a string on a page that a PMP entry divides, so the debugger gets none of the party's. */
static long write_text(const struct party *party, word start) {
    for (word at = start; at < start + LONGEST_TEXT && holds(party, at, 1, false) && *(const char *)at; at++)
        debugger_call(SYS_WRITEC, at);
    return 0;
}

static long open_if_named(const struct party *party, const word block[3], const char *name, word length) {
    if (block[2] != length || !holds(party, block[0], length, false) || !are_equal((void *)block[0], name, length))
        return -1;
    return debugger_call(SYS_OPEN, (word)(word[]){(word)name, block[1], length});
}

static long open_special_file(const struct party *party, const word block[3]) {
    static const char console[] = ":tt", features[] = ":semihosting-features";
    if (block[2] == sizeof console - 1) return open_if_named(party, block, console, sizeof console - 1);
    return open_if_named(party, block, features, sizeof features - 1);
}

static bool is_allowed(const struct party *party, word operation, word argument) {
    const word *block = (const word *)argument;
    switch (operation) {
    case SYS_OPEN: return holds_block(party, argument, 3, false);
    case SYS_CLOSE: case SYS_FLEN: return holds_block(party, argument, 1, false);
    case SYS_WRITEC: case SYS_WRITE0: return holds(party, argument, 1, false);
    case SYS_WRITE: case SYS_READ:
        return holds_block(party, argument, 3, false) && holds(party, block[1], block[2], operation == SYS_READ);
    case SYS_GET_CMDLINE: return holds_block(party, argument, 2, true) && holds(party, block[0], block[1], true);
    case SYS_EXIT: case SYS_EXIT_EXTENDED:
        return (operation == SYS_EXIT && WORD == 4) || holds_block(party, argument, 2, false);
    }
    return operation == SYS_CLOCK || operation == SYS_TIME;
}

/* An enclave's exit ends only that enclave. */
RARE struct party *on_breakpoint(struct party *party) {
    word *registers = party->registers, pc = registers[PC], operation = registers[A0], argument = registers[A1];
    if (!table.semihosting || instruction_at(party, pc - 4) != BEFORE_EBREAK || instruction_at(party, pc) != EBREAK ||
        instruction_at(party, pc + 4) != BEHIND_EBREAK)
        return reflect(party, BREAKPOINT, pc);
    registers[PC] += 4;
    if (!is_allowed(party, operation, argument)) {
        registers[A0] = -1;
    } else if (party != KERNEL && (operation == SYS_EXIT || operation == SYS_EXIT_EXTENDED)) {
        bool is_short = operation == SYS_EXIT && WORD == 4;
        return stop(party, ENCLAVE_ENDED, is_short ? argument != NORMAL_EXIT : ((const word *)argument)[1]);
    } else if (operation == SYS_WRITE0) {
        registers[A0] = write_text(party, argument);
    } else if (operation == SYS_OPEN) {
        registers[A0] = open_special_file(party, (const word *)argument);
    } else {
        registers[A0] = debugger_call(operation, argument);
    }
    return party;
}
