/* Adds to the device memory that an extension may name. */
#include "windows.h"

struct casehard_sfi_span casehard_sfi_windows[CASEHARD_SFI_TAGS][MOST_WINDOWS + 1];

bool casehard_sfi_add_window(uint64_t tag, uint64_t start, uint64_t size) {
    struct casehard_sfi_span *window = casehard_sfi_windows[tag];
    casehard_sfi_lock();
    while (window->size) window++;
    bool fits = window < casehard_sfi_windows[tag] + MOST_WINDOWS;
    if (fits) {
        window->start = start;
        __atomic_store_n(&window->size, size, __ATOMIC_RELEASE);
    }
    casehard_sfi_unlock();
    return fits;
}

bool casehard_sfi_add_device(const extension_t *extension, uintptr_t start, size_t size) {
    return is_started(extension) && start + size > start && casehard_sfi_add_window(extension->tag, start, size);
}
