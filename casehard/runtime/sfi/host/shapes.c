/* Follows the pointers in objects. */
#include "shapes.h"
#include "tags.h"

/* Each is read once: another thread of the extension may be writing them. */
static uint64_t read_number(uint64_t address, uint64_t width) {
    uint64_t number = 0;
    while (width--) number = number << 8 | ((const volatile uint8_t *)address)[width];
    return number;
}

struct target casehard_sfi_read_field(uint64_t object, const field_t *field) {
    struct target target = {*(const volatile word_t *)(object + field->offset), field->unit};
    if (field->shape)
        target.size = field->shape->size;
    else if (field->size_at != CASEHARD_SFI_NONE &&
             __builtin_mul_overflow(field->unit, read_number(object + field->size_at, field->width), &target.size))
        target.size = UINT64_MAX;
    return target;
}

bool casehard_sfi_visit(struct walk *walk, uint64_t pointer, const shape_t *shape, uint64_t depth) {
    for (const struct object *met = walk->objects; met < walk->objects + walk->count; met++)
        if (address_of(met->pointer) == address_of(pointer) && met->shape == shape) return true;
    if (walk->count == CASEHARD_SFI_MOST_OBJECTS) return false;
    walk->objects[walk->count++] = (struct object){pointer, depth, shape};
    return true;
}

/* The root has been checked. */
void casehard_sfi_check_shape(uint64_t tag, uint64_t pointer, const shape_t *shape, uint64_t depth) {
    struct walk walk;
    walk.count = 0;
    casehard_sfi_visit(&walk, pointer, shape, depth);
    for (const struct object *object = walk.objects; object < walk.objects + walk.count; object++)
        for (unsigned number = 0; object->depth && number < object->shape->field_count; number++) {
            const field_t *field = &object->shape->fields[number];
            struct target child = casehard_sfi_read_field(address_of(object->pointer), field);
            if (child.pointer ? !holds(child.pointer, child.size, tag) : child.size >= LOWEST_ADDRESS)
                casehard_sfi_violate(CASEHARD_SFI_NOT_HELD, child.pointer);
            if (child.pointer && field->shape && !casehard_sfi_visit(&walk, child.pointer, field->shape, object->depth - 1))
                casehard_sfi_violate(CASEHARD_SFI_TOO_MANY_GRANTS, child.pointer);
        }
}
