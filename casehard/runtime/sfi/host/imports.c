/* The extension calls the host, through an import with any rules. shortcuts.c has the commonest. */
#include "heap.h"
#include "sizes.h"

static uint64_t no_memory(void) { return 0; }

static void free_block(frame_t *frame, uint64_t *pointer) {
    if (!*pointer) return;
    frame->old_size = release_block(frame->tag, *pointer);
    frame->old_block = *pointer -= GRANULE;
}

/* Rewrites the arguments to ask for a header too. It fails if they cannot express so much. */
static bool ask_for_block(frame_t *frame, const rule_t *rule, uint64_t *values) {
    uint64_t size = rule->unit, count;
    if (__builtin_mul_overflow(size, values[rule->size_from] & largest_count(rule), &size)) return false;
    if (rule->count_from != CASEHARD_SFI_NONE) {
        if (__builtin_mul_overflow(size, values[rule->count_from] & largest_count(rule), &size)) return false;
        values[rule->count_from] = 1;
    }
    frame->new_size = round_up(size);
    values[rule->size_from] = count = (frame->new_size + GRANULE + rule->unit - 1) / rule->unit;
    return size < LOWEST_ADDRESS && count <= largest_count(rule);
}

const crossing_t *casehard_sfi_find_import(frame_t *frame, uint32_t number) {
    const extension_t *extension = frame->entry->extension;
    frame->import = number < extension->import_count ? &extension->imports[number] : NULL;
    if (!frame->import) casehard_sfi_violate(CASEHARD_SFI_BAD_IMPORT, number);
    return frame->import;
}

/* Returns the function to call. */
uint64_t casehard_sfi_before_import(frame_t *frame, const crossing_t *import, uint64_t x8) {
    uint64_t *values = frame->import_values;
    /* The stack arguments are read from there. */
    if (import->stack_arguments && frame->extension_sp - frame->stack > GRANULE * frame->stack_granules)
        casehard_sfi_violate(CASEHARD_SFI_BAD_SP, frame->extension_sp);
    frame->old_block = frame->old_size = 0, frame->result_rule = NULL;
    for (const rule_t *rule = import->rules; rule < import->rules + import->rule_count; rule++) {
        if (rule->position == INDIRECT_RESULT) values[INDIRECT_RESULT] = x8;
        if (rule->position == RESULT) frame->result_rule = rule;
        if (rule->action == CASEHARD_SFI_FREE)
            free_block(frame, &values[rule->position]);
        else if (rule->action == CASEHARD_SFI_ALLOCATE && !ask_for_block(frame, rule, values))
            return (uintptr_t)no_memory;
        else if (rule->position != RESULT)
            casehard_sfi_apply(frame, rule, values);
    }
    return import->code;
}

struct results casehard_sfi_after_import(uint64_t x0, uint64_t x1, frame_t *frame, const rule_t *rule) {
    if (rule->action == CASEHARD_SFI_ALLOCATE)
        return (struct results){adopt_resized(frame->tag, x0, frame->new_size, frame->old_block, frame->old_size), 0};
    frame->import_values[RESULT] = x0;
    casehard_sfi_apply(frame, rule, frame->import_values);
    return (struct results){x0, x1};
}
