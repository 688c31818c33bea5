/* Grants, and the watch on the pointers in granted objects.
 *
 * The extension may overwrite those pointers, and the host or a later grant would follow them. So the host's values
 * are noted when an object is lent, and compared when the last of its granules comes back. */
#include "loans.h"
#include "shapes.h"
#include "tags.h"

#ifndef CASEHARD_SFI_MOST_WATCHES
#define CASEHARD_SFI_MOST_WATCHES 256
#endif

static struct watch {
    uint64_t tag, address;
    const shape_t *shape;
    struct target left[MOST_FIELDS]; /* NULL for a field that the extension could write already */
} watches[CASEHARD_SFI_MOST_WATCHES], *watches_end = watches;

static struct watch *watch_on(uint64_t tag, uint64_t address, const shape_t *shape) {
    for (struct watch *watch = watches; watch < watches_end; watch++)
        if (watch->address == address && watch->shape == shape && watch->tag == tag) return watch;
    return NULL;
}

static bool covers_a_field(uint64_t start, uint64_t size) {
    uint64_t low = round_down(start), high = round_up(start + size);
    for (const struct watch *watch = watches; size && watch < watches_end; watch++)
        for (unsigned number = 0; number < watch->shape->field_count; number++) {
            const field_t *field = &watch->shape->fields[number];
            uint64_t pointer = watch->address + field->offset, count = watch->address + field->size_at;
            if (low <= pointer && pointer < high) return true;
            if (field->size_at != CASEHARD_SFI_NONE && low < count + field->width && count < high) return true;
        }
    return false;
}

static bool is_hosts(uint64_t object, const field_t *field) {
    uint64_t pointer = object + field->offset, size = object + field->size_at;
    return all_tagged(pointer, pointer + 8, HOST_TAG) &&
           (field->size_at == CASEHARD_SFI_NONE || all_tagged(size, size + field->width, HOST_TAG));
}

static bool is_held(uint64_t tag, struct target target) {
    if (is_forged(target.pointer, tag) || target.size >= LOWEST_ADDRESS) return false;
    return !target.pointer || casehard_sfi_all_lent_or_owned(tag, address_of(target.pointer), target.size);
}

/* Whether the extension may put this into a field. It must not pass a buffer off as an object, nor an object as a
 * buffer: either way it could write pointers that nothing watches, and that a later grant takes for the host's. */
static bool is_safe(uint64_t tag, struct target target, const shape_t *shape) {
    uint64_t start = address_of(target.pointer);
    if (!is_held(tag, target)) return false;
    if (!start) return true;
    if (!shape) return !covers_a_field(start, target.size);
    return watch_on(tag, start, shape) || !casehard_sfi_any_lent(tag, start, target.size, 0);
}

static void borrow(uint64_t tag, struct target target) {
    if (target.pointer << 8 >> 56) casehard_sfi_refuse(tag, CASEHARD_SFI_FORGED_POINTER, target.pointer);
    if (target.size >= LOWEST_ADDRESS) casehard_sfi_refuse(tag, CASEHARD_SFI_BAD_SIZE, target.size);
    casehard_sfi_borrow(address_of(target.pointer), target.size);
}

static struct watch *start_watching(uint64_t tag, uint64_t address, const shape_t *shape) {
    if (watches_end == watches + CASEHARD_SFI_MOST_WATCHES)
        casehard_sfi_refuse(tag, CASEHARD_SFI_TOO_MANY_GRANTS, address);
    watches_end->tag = tag, watches_end->address = address, watches_end->shape = shape;
    for (unsigned number = 0; number < shape->field_count; number++)
        copy_words(&watches_end->left[number], &(struct target){0, 0}, sizeof(struct target));
    return watches_end++;
}

static void follow(uint64_t tag, struct walk *walk, const struct object *object) {
    const shape_t *shape = object->shape;
    uint64_t address = address_of(object->pointer);
    struct watch *watch = watch_on(tag, address, shape);
    if (!watch && casehard_sfi_any_lent(tag, address, shape->size, 0)) watch = start_watching(tag, address, shape);
    for (unsigned number = 0; number < shape->field_count; number++) {
        const field_t *field = &shape->fields[number];
        bool trusted = is_hosts(address, field);
        struct target child = casehard_sfi_read_field(address, field);
        if (watch && trusted) watch->left[number] = child;
        if (!object->depth || !child.pointer) continue;
        if (!trusted && !is_held(tag, child)) casehard_sfi_refuse(tag, CASEHARD_SFI_STEERED, child.pointer);
        borrow(tag, child);
        if (field->shape && !casehard_sfi_visit(walk, child.pointer, field->shape, object->depth - 1))
            casehard_sfi_refuse(tag, CASEHARD_SFI_TOO_MANY_GRANTS, child.pointer);
    }
}

void casehard_sfi_grant(uint64_t tag, frame_t *frame, uint64_t root, uint64_t size, const shape_t *shape, uint64_t depth) {
    if (frame) frame->has_grants = true;
    casehard_sfi_lock();
    casehard_sfi_open_loan(tag, frame, address_of(root));
    borrow(tag, (struct target){root, size});
    if (shape && shape->field_count) {
        struct walk walk;
        walk.count = 0;
        casehard_sfi_visit(&walk, root, shape, depth);
        for (const struct object *object = walk.objects; object < walk.objects + walk.count; object++)
            follow(tag, &walk, object);
    }
    /* Last, so that no other thread of the extension can write a field before it has been read. */
    casehard_sfi_tag_open_loan();
    casehard_sfi_unlock();
}

static void compare(const struct watch *watch) {
    for (unsigned number = 0; number < watch->shape->field_count; number++) {
        const field_t *field = &watch->shape->fields[number];
        struct target now = casehard_sfi_read_field(watch->address, field), left = watch->left[number];
        if ((now.pointer != left.pointer || now.size != left.size) && !is_safe(watch->tag, now, field->shape))
            casehard_sfi_refuse(watch->tag, CASEHARD_SFI_STEERED, now.pointer);
    }
}

static bool comes_back(const struct watch *watch, uint64_t tag, uint64_t grant) {
    return watch->tag == tag && !casehard_sfi_any_lent(tag, watch->address, watch->shape->size, grant);
}

/* One that another grant still covers in part is compared too, as the host will take it to be back. */
static bool is_due(const struct watch *watch, uint64_t tag, uint64_t grant) {
    uint64_t end = watch->address + watch->shape->size;
    return watch->tag == tag && !all_tagged(watch->address, end, tag) && casehard_sfi_lends(grant, watch->address, end);
}

static void end(uint64_t tag, uint64_t grant) {
    casehard_sfi_untag_loans(grant);
    for (const struct watch *watch = watches; watch < watches_end; watch++)
        if (is_due(watch, tag, grant)) compare(watch);
    for (struct watch *watch = watches_end; watch > watches;)
        if (comes_back(--watch, tag, grant)) copy_words(watch, --watches_end, sizeof *watch);
    casehard_sfi_forget_loans(grant);
}

bool casehard_sfi_end_grant(uint64_t tag, const frame_t *frame, uint64_t root) {
    casehard_sfi_lock();
    const struct loan *loan = casehard_sfi_find_loan(tag, frame, root);
    if (loan) end(tag, loan->grant);
    casehard_sfi_unlock();
    return loan;
}

/* All at once: the extension may have linked one argument to another. */
void casehard_sfi_end_grants_of(const frame_t *frame) {
    casehard_sfi_lock();
    end(frame->tag, casehard_sfi_merge_loans(frame));
    casehard_sfi_unlock();
}

void casehard_sfi_keep(const extension_t *extension, void *start, size_t size) {
    if (!is_started(extension)) casehard_sfi_violate_for(extension, CASEHARD_SFI_NOT_STARTED, (uintptr_t)start);
    if (start) casehard_sfi_grant(extension->tag, NULL, (uintptr_t)start, size, NULL, 0);
}

bool casehard_sfi_take_back(const extension_t *extension, const void *root) {
    return is_started(extension) && casehard_sfi_end_grant(extension->tag, NULL, address_of((uintptr_t)root));
}

bool casehard_sfi_holds(const extension_t *extension, const void *start, size_t size) {
    return is_started(extension) && start && holds((uintptr_t)start, size, extension->tag);
}
