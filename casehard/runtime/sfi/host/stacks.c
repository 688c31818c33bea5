/* A stack and its shadow, for each thread and extension. */
#include "tags.h"

/* Of the unmapped rest of the window, only the pages next to the memory are tried. */
static bool is_alone(uint64_t start, uint64_t size) {
    uint64_t offset = start % CASEHARD_SFI_WINDOW;
    return offset >= CASEHARD_SFI_RED_ZONE && offset + size <= CASEHARD_SFI_WINDOW - CASEHARD_SFI_RED_ZONE &&
           casehard_sfi_is_tagged_memory(start, size) && !casehard_sfi_is_mapped(start - 1) &&
           !casehard_sfi_is_mapped(start + size);
}

/* Returns its lowest address, or 0. */
uint64_t casehard_sfi_make_stack(thread_t *thread, const extension_t *extension) {
    uint64_t size = extension->stack_size, stack = (uintptr_t)casehard_sfi_map_stack_saving_vectors(size);
    uint64_t shadow = stack + CASEHARD_SFI_WINDOW;
    if (!stack || !is_alone(stack, size) || !is_alone(shadow, size)) return 0;
    zero_and_set_tags(stack, stack + size, extension->tag);
    zero_and_set_tags(shadow, shadow + size, HOST_TAG);
    return thread->stacks[extension->tag] = stack;
}

bool casehard_sfi_prepare(const extension_t *extension) {
    thread_t *thread = this_thread();
    return is_started(extension) && thread && (thread->stacks[extension->tag] || casehard_sfi_make_stack(thread, extension));
}

bool casehard_sfi_release_thread(thread_t *thread) {
    if (thread->frame) return false;
    for (unsigned tag = 0; tag < CASEHARD_SFI_TAGS; tag++) {
        uint64_t stack = thread->stacks[tag];
        if (!stack) continue;
        uint64_t size = casehard_sfi_started[tag]->stack_size;
        set_tags(stack, stack + size, HOST_TAG);
        thread->stacks[tag] = 0;
        casehard_sfi_host_unmap_stack((void *)stack, size);
    }
    return true;
}
