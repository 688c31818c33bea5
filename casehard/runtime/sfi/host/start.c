/* Starts an extension, if the machine is set up as confined code needs. Fields are named as in Arm's manual. */
#include "tags.h"

const extension_t *casehard_sfi_started[CASEHARD_SFI_TAGS];
uint64_t casehard_sfi_tag_block;
static bool claimed[CASEHARD_SFI_TAGS];

enum { PAR_F = 1, TAGGED_NORMAL = 0xf0 };

static uint64_t bits(uint64_t value, unsigned low, unsigned count) { return value >> low & ((1ull << count) - 1); }

/* Interrupts wait, because a handler may use PAR_EL1 too. */
#define TRANSLATE(how, address) ({ \
    uint64_t par_, daif_; \
    __asm__ volatile("mrs %1, daif; msr daifset, #3; at " how ", %2; isb; mrs %0, par_el1; msr daif, %1" \
                     : "=&r"(par_), "=&r"(daif_) : "r"(address) : "memory"); \
    par_; })

bool casehard_sfi_is_mapped(uint64_t address) { return !(TRANSLATE("s1e1r", address) & PAR_F); }

bool casehard_sfi_is_tagged_memory(uint64_t start, uint64_t size) {
    if ((start | size) % GRANULE || start < LOWEST_ADDRESS || start > ADDRESS_LIMIT || size > ADDRESS_LIMIT - start)
        return false;
    for (uint64_t at = start; at < start + size; at = (at | (PAGE - 1)) + 1) {
        uint64_t par = TRANSLATE("s1e1w", at);
        if (par & PAR_F || par >> 56 != TAGGED_NORMAL) return false;
    }
    return true;
}

/* Walking the page tables is beyond the runtime. It looks where a map from the time of booting would be. */
static bool has_low_mapping(void) {
    uint64_t physical = bits(TRANSLATE("s1e1r", (uintptr_t)casehard_sfi_start), 12, 36) << 12;
    return casehard_sfi_is_mapped(0) || (physical < LOWEST_ADDRESS && casehard_sfi_is_mapped(physical));
}

static enum casehard_sfi_error check_machine(void) {
    if (bits(READ_REGISTER("id_aa64pfr1_el1"), 8, 4) < 2) return CASEHARD_SFI_NO_MTE;
    if (bits(READ_REGISTER("currentel"), 2, 2) != 1) return CASEHARD_SFI_CHECKS_OFF;
    uint64_t sctlr = READ_REGISTER("sctlr_el1"), tcr = READ_REGISTER("tcr_el1"), tco = READ_REGISTER("s3_3_c4_c2_7");
    uint64_t m = bits(sctlr, 0, 1), c = bits(sctlr, 2, 1), tcf = bits(sctlr, 40, 2), ata = bits(sctlr, 43, 1);
    if (!c || tcf != 1 || !ata || tco) return CASEHARD_SFI_CHECKS_OFF;
    uint64_t t0sz = bits(tcr, 0, 6), tbi0 = bits(tcr, 37, 1), tbi1 = bits(tcr, 38, 1), tcma0 = bits(tcr, 57, 1);
    if (!m || t0sz < 16 || !tbi0 || tbi1 || !tcma0 || has_low_mapping()) return CASEHARD_SFI_BAD_TRANSLATION;
    if (READ_REGISTER("spsel")) return CASEHARD_SFI_SHARED_STACK;
    return this_thread() ? CASEHARD_SFI_OK : CASEHARD_SFI_NO_THREAD_RECORD;
}

static enum casehard_sfi_error claim(const extension_t *extension) {
    const struct casehard_sfi_span *spans = extension->spans;
    if (claimed[extension->tag]) return CASEHARD_SFI_TAG_IN_USE;
    casehard_sfi_tag_block = 4 << bits(READ_REGISTER("s3_1_c0_c0_4"), 0, 4); /* GMID_EL1.BS */
    for (uint64_t number = 0; number < extension->span_count; number++) {
        uint64_t start = spans[number].start, size = spans[number].size;
        if (size && !(casehard_sfi_is_tagged_memory(start, size) && all_tagged(start, start + size, HOST_TAG)))
            return CASEHARD_SFI_BAD_MEMORY;
    }
    for (uint64_t number = 0; number < extension->span_count; number++)
        set_tags(spans[number].start, spans[number].start + spans[number].size, extension->tag);
    claimed[extension->tag] = true;
    return CASEHARD_SFI_OK;
}

enum casehard_sfi_error casehard_sfi_start(const extension_t *extension) {
    if (!extension || extension->magic != CASEHARD_SFI_MAGIC) return CASEHARD_SFI_BAD_TABLE;
    if (extension->tag == HOST_TAG || extension->tag >= HEADER_TAG) return CASEHARD_SFI_BAD_TABLE;
    enum casehard_sfi_error error = check_machine();
    if (error) return error;
    casehard_sfi_lock();
    error = claim(extension);
    casehard_sfi_unlock();
    if (error) return error;
    for (uint64_t number = 0; number < extension->device_count; number++)
        casehard_sfi_add_window(extension->tag, extension->devices[number].start, extension->devices[number].size);
    casehard_sfi_choose_shortcuts(extension);
    if (extension->canary) *extension->canary = casehard_sfi_host_random();
    __atomic_store_n(&casehard_sfi_started[extension->tag], extension, __ATOMIC_RELEASE);
    return CASEHARD_SFI_OK;
}
