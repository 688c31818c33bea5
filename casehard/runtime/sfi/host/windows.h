/* The device memory that an extension may name to an accessor. */
#ifndef CASEHARD_SFI_WINDOWS_H
#define CASEHARD_SFI_WINDOWS_H
#include "internal.h"

enum { MOST_WINDOWS = 16 };

/* The policy's, then those that the host has added. The list only grows, and a size of 0 ends it. */
extern struct casehard_sfi_span casehard_sfi_windows[CASEHARD_SFI_TAGS][MOST_WINDOWS + 1] __attribute__((visibility("hidden")));

INLINE bool is_device(uint64_t tag, uint64_t start, uint64_t size) {
    for (const struct casehard_sfi_span *window = casehard_sfi_windows[tag];; window++) {
        uint64_t room = __atomic_load_n(&window->size, __ATOMIC_ACQUIRE), offset = start - window->start;
        if (offset < room && size <= room - offset) return true;
        if (!room) return false;
    }
}
#endif
