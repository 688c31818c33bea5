/* Sets the core up, measures the kernel and each enclave, and starts them. */
#include "monitor.h"

enum { WRITE_TEXT = 0x04, EXIT_WITH_CODE = 0x20, APPLICATION_EXIT = 0x20026, VIOLATION = 86 };

static bool keeps_settings(const struct plan *plan) {
    word addresses[PMP_ENTRIES];
    load_pmp(plan);
    read_pmp(addresses, plan->pmp_count);
    for (unsigned entry = 1; entry < plan->pmp_count; entry++)
        if (addresses[entry] != plan->pmp_address[entry]) return false;
#if __riscv_xlen == 64
    word configs[] = {CSR_READ(pmpcfg0), CSR_READ(pmpcfg2)};
#else
    word configs[] = {CSR_READ(pmpcfg0), CSR_READ(pmpcfg1), CSR_READ(pmpcfg2), CSR_READ(pmpcfg3)};
#endif
    return are_equal(configs, plan->pmp_config, sizeof configs);
}

static void refuse_core(void) {
    if (table.semihosting) {
        debugger_call(WRITE_TEXT, (word) "casehard: the core lacks user mode, or its PMP cannot hold the plan\n");
        debugger_call(EXIT_WITH_CODE, (word)(word[]){APPLICATION_EXIT, VIOLATION});
    }
    halt();
}

static void take_over_core(void) {
    monitor->extensions = CSR_READ(misa);
    if (!HAS_EXTENSION('U')) refuse_core(); /* a misa of zero would hide what else must be switched */
    CSR_WRITE(mscratch, 0);
    CSR_WRITE(mtvec, trap_entry);
    if (CSR_READ(mtvec) != (word)trap_entry) refuse_core();
    monitor->has_reservations = can_store_conditionally();
    CSR_WRITE(mstatus, STATUS_TW);
    if (CSR_READ(mstatus) & STATUS_MPP) refuse_core();
    CSR_WRITE(mcounteren, 0);
    if (HAS_EXTENSION('S')) {
        CSR_WRITE(medeleg, 0);
        CSR_WRITE(mideleg, 0);
        CSR_WRITE(satp, 0);
    }
}

ENTRY void monitor_start(void) {
    word fresh = (word)monitor->measured.digests;
    memset((void *)fresh, 0, (word)KERNEL + table.count * PARTY_ROOM - fresh);
    take_over_core();
    for (word id = 0; id < table.count; id++) {
        struct party *party = monitor->parties[id] = (struct party *)((word)KERNEL + id * PARTY_ROOM);
        const struct plan *plan = party->plan = &table.plans[id];
        if (!keeps_settings(plan)) refuse_core();
        party->monitor = monitor, party->id = id, party->csrs = &party->own_csrs;
        measure(monitor->measured.digests[id], plan->flash_start, plan->flash_end);
        while (id && plan->starts_at_boot && !create_further(party)) {}
    }
    KERNEL->csrs = memset((void *)(word)table.kernel_csrs, 0, sizeof(struct csrs));
    KERNEL->registers[PC] = KERNEL->plan->entry;
    KERNEL->state = ENCLAVE_READY;
    switch_to(start_turn(KERNEL));
    resume(KERNEL);
}
