/* Tells the host where a violation happened. */
#include "internal.h"

static const frame_t *innermost(void) { return this_thread() ? this_thread()->frame : NULL; }

const extension_t *casehard_sfi_current(void) { return innermost() ? innermost()->entry->extension : NULL; }

void casehard_sfi_violate_for(const extension_t *extension, cause_t cause, uint64_t value) {
    const frame_t *frame = innermost();
    const char *crossing = NULL;
    if (frame && frame->entry->extension == extension)
        crossing = frame->extension_sp && frame->import ? frame->import->name : frame->entry->name;
    casehard_sfi_host_violation(cause, extension, crossing, value);
}

void casehard_sfi_violate(cause_t cause, uint64_t value) {
    casehard_sfi_violate_for(casehard_sfi_current(), cause, value);
}
