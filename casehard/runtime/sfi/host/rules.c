/* What each action does with an argument or a result. The allocators' are in heap.h. */
#include "windows.h"
#include "shapes.h"
#include "sizes.h"
#include "tags.h"

/* No byte is read before its granule has been checked. The tag 0 stands for any. */
static uint64_t string_size(uint64_t pointer, uint64_t tag) {
    const uint64_t ones = 0x0101010101010101, start = address_of(pointer);
    uint64_t before = ~(~0ull << 8 * (start % 8));
    for (uint64_t at = start & -8ull;; at += 8, before = 0) {
        if (tag && tag_at(at) != tag) casehard_sfi_violate(CASEHARD_SFI_NOT_HELD, at);
        uint64_t word = *(const volatile word_t *)at | before, zeros = (word - ones) & ~word & ones << 7;
        if (zeros) return at + __builtin_ctzll(zeros) / 8 + 1 - start;
    }
}

static uint64_t size_of(const rule_t *rule, const uint64_t *values) {
    return rule->shape ? rule->shape->size : counted_size(rule, values);
}

static void check(uint64_t tag, const rule_t *rule, uint64_t pointer, uint64_t size) {
    /* NULL passes, unless its size would reach from there to mapped memory. */
    if (size >= LOWEST_ADDRESS) casehard_sfi_violate(CASEHARD_SFI_BAD_SIZE, size);
    if (!pointer) return;
    if (is_forged(pointer, tag)) casehard_sfi_violate(CASEHARD_SFI_FORGED_POINTER, pointer);
    if (rule->string)
        string_size(pointer, tag);
    else if (!holds(pointer, size, tag))
        casehard_sfi_violate(CASEHARD_SFI_NOT_HELD, pointer);
    if (rule->depth) casehard_sfi_check_shape(tag, pointer, rule->shape, rule->depth);
}

void casehard_sfi_apply(frame_t *frame, const rule_t *rule, uint64_t *values) {
    uint64_t pointer = values[rule->position], size = size_of(rule, values), tag = frame->tag;
    /* To an accessor, 0 is an address like any other. */
    if (rule->action == CASEHARD_SFI_CHECK || (!pointer && rule->action != CASEHARD_SFI_DEVICE))
        return check(tag, rule, pointer, size);
    switch (rule->action) {
    case CASEHARD_SFI_GRANT:
    case CASEHARD_SFI_KEEP:
        if (rule->string) size = string_size(pointer, HOST_TAG);
        casehard_sfi_grant(tag, rule->action == CASEHARD_SFI_GRANT ? frame : NULL, pointer, size, rule->shape, rule->depth);
        break;
    case CASEHARD_SFI_TAKE_BACK:
        if (is_forged(pointer, tag)) casehard_sfi_violate(CASEHARD_SFI_FORGED_POINTER, pointer);
        if (!casehard_sfi_end_grant(tag, frame, address_of(pointer))) casehard_sfi_violate(CASEHARD_SFI_NOT_GRANTED, pointer);
        values[rule->position] = address_of(pointer); /* with the tag, the host could no longer use it */
        break;
    case CASEHARD_SFI_DEVICE:
        if (!is_device(tag, pointer, size)) casehard_sfi_violate(CASEHARD_SFI_BAD_DEVICE, pointer);
        break;
    case CASEHARD_SFI_CALLBACK:
        values[rule->position] = (uintptr_t)casehard_sfi_callback(frame->entry->extension, (void *)pointer);
        if (!values[rule->position]) casehard_sfi_violate(CASEHARD_SFI_BAD_CALLBACK, pointer);
        break;
    default: casehard_sfi_violate(CASEHARD_SFI_BAD_IMPORT, rule->action);
    }
}
