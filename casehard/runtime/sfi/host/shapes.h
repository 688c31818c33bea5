/* Objects that lead to others. */
#ifndef CASEHARD_SFI_SHAPES_H
#define CASEHARD_SFI_SHAPES_H
#include "internal.h"

#ifndef CASEHARD_SFI_MOST_OBJECTS
#define CASEHARD_SFI_MOST_OBJECTS 64 /* with a type, behind one pointer */
#endif

/* What a field leads to. A size that overflows is UINT64_MAX, which no check passes. */
struct target {
    uint64_t pointer, size;
};

/* Breadth first, so that an object is met first with the most depth left. Each is met once, so cycles end. */
struct walk {
    unsigned count;
    struct object {
        uint64_t pointer, depth;
        const shape_t *shape;
    } objects[CASEHARD_SFI_MOST_OBJECTS];
};

#pragma GCC visibility push(hidden)
struct target casehard_sfi_read_field(uint64_t object, const field_t *field);
/* It fails if the walk is full. */
bool casehard_sfi_visit(struct walk *walk, uint64_t pointer, const shape_t *shape, uint64_t depth);
void casehard_sfi_check_shape(uint64_t tag, uint64_t pointer, const shape_t *shape, uint64_t depth);
#pragma GCC visibility pop
#endif
