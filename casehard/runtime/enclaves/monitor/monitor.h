/* The monitor's table and state. A party is the kernel or an enclave. The monitor runs with interrupts off. */
#pragma once
#include "first_stage/first_stage.h"
#include "include/casehard_enclave.h"
#include "layout.h"

#define ENTRY __attribute__((externally_visible))
#define RARE __attribute__((noinline))

enum { MOST_PARTIES = 16, MOST_WINDOWS = 12, PMP_ENTRIES = 16 };
enum { PC = 0, A0 = 10, A1, A2, A7 = 17 };
enum { STATUS_MIE = 8, STATUS_MPIE = 0x80, STATUS_MPP = 3 << 11, STATUS_FS = 3 << 13, STATUS_TW = 1 << 21 };
enum { ILLEGAL_INSTRUCTION = 2, BREAKPOINT, LOAD_FAULT = 5, STORE_FAULT = 7, USER_ECALL, MACHINE_ECALL = 11 };
enum { TIMER_INTERRUPT = 1 << 7 };
#define INTERRUPT ((word)1 << (__riscv_xlen - 1))
#define HAS_EXTENSION(letter) (monitor->extensions >> (letter - 'A') & 1)

/* The table, which table.py writes and reads. A window is memory that the party's pointers may lead to. */
struct window { uint32_t start, end, is_writable; };
struct plan {
    uint32_t entry, flash_start, flash_end, ram_start, ram_end;
    uint32_t starts_at_boot, trusts, accepts, window_count, pmp_count;
    word pmp_config[PMP_ENTRIES / WORD];
    uint32_t pmp_address[PMP_ENTRIES];
    struct window windows[MOST_WINDOWS];
};
struct table {
    uint32_t count, mtime, mtimecmp, slice, kernel_csrs, semihosting;
    struct plan plans[];
};
extern const struct table table;

/* What a party takes for machine mode's registers. The kernel's lie where its rewritten code reads and writes them.
 * `attention` is STATUS_MIE while the monitor must hear of it when the kernel allows interrupts, and otherwise zero. */
struct csrs { word status, epc, cause, value, scratch, vector, attention; };

struct report_head { char magic[8]; uint32_t version, count, caller, running; uint8_t nonce[ENCLAVE_NONCE_SIZE]; };
struct float_registers { uint64_t values[32]; word status; };

struct party {
    word registers[32];
    struct monitor *monitor;
    const struct plan *plan;
    struct csrs *csrs;
    word id;
    /* The rest is cleared when an enclave is created or deleted. */
    word state, exit_code, interrupts, wiped;
    word wait_buffer, wait_room;
    struct { word is_full, sender, size; uint8_t bytes[ENCLAVE_MAILBOX_SIZE]; } mailbox;
    struct csrs own_csrs;
    struct float_registers floats;
    struct report_head report;
    struct signing signing;
};

struct monitor {
    struct signing_key key;
    struct { struct certificate certificate; number digests[MOST_PARTIES]; } measured;
    uint64_t turn_end, kernel_alarm;
    struct party *parties[MOST_PARTIES];
    struct party *turn, *guest; /* whose time this is, and the enclave that the kernel has lent it to */
    struct party *float_owner;
    word last_turn, extensions, has_reservations;
};
register struct monitor *monitor __asm__("gp");
#define KERNEL ((struct party *)((word)monitor + STATE_ROOM))

_Static_assert(offsetof(struct party, monitor) == PARTY_MONITOR, "as in switch.S");
_Static_assert(offsetof(struct monitor, measured) == offsetof(struct identity, certificate), "as in first_stage.h");
_Static_assert(sizeof(struct party) <= PARTY_ROOM && sizeof(struct monitor) <= STATE_ROOM, "as in layout.h");
_Static_assert(sizeof(struct plan) == 264 && sizeof(struct table) == 24, "as in table.py");

/* switch.S and start.S */
__attribute__((noreturn)) void resume(struct party *party), halt(void);
void trap_entry(void), load_pmp(const struct plan *plan), read_pmp(word addresses[PMP_ENTRIES], word count);
void swap_floats(struct float_registers *old, const struct float_registers *new, word is_double);
word debugger_call(word operation, word argument);
bool can_store_conditionally(void);

/* Functions that return a party give the one that runs next. */

/* memory.c */
bool holds(const struct party *party, word start, word size, bool to_write);
uint32_t instruction_at(const struct party *party, word address);
void switch_to(struct party *party);

/* timer.c */
uint64_t now(void);
void set_alarm(uint64_t time);
bool emulate_timer(struct party *party);

/* machine.c */
word pending_interrupts(uint64_t time);
void serve_kernel_interrupts(void);
struct party *reflect(struct party *party, word cause, word value);
struct party *emulate_privileged(struct party *party);

/* schedule.c */
struct party *start_turn(struct party *party), *end_turn(void), *give_up(struct party *party);
struct party *on_interrupt(struct party *party), *idle(struct party *party);
struct party *stop(struct party *party, word state, word code);
void forget(struct party *enclave);
bool create_further(struct party *enclave);

/* calls.c, messages.c, report.c and semihosting.c */
enum { AGAIN = -100 }; /* the call is not done, and its ecall runs again once interrupts have had their chance */
struct party *on_call(struct party *party), *on_breakpoint(struct party *party);
long send(struct party *sender, struct party *receiver, word message, word size);
long receive(struct party *party, word buffer, word room);
long attest(struct party *party, word nonce, word report, word room);
