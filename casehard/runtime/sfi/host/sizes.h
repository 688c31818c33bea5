/* The size that a rule gives in bytes, or by other arguments. */
#ifndef CASEHARD_SFI_SIZES_H
#define CASEHARD_SFI_SIZES_H
#include "internal.h"

INLINE uint64_t largest_count(const rule_t *rule) { return ~0ull >> (-8 * rule->width & 63); }

INLINE uint64_t times(uint64_t size, uint64_t count) {
    if (UNLIKELY(__builtin_mul_overflow(size, count, &size))) casehard_sfi_violate(CASEHARD_SFI_BAD_SIZE, count);
    return size;
}

INLINE uint64_t counted_size(const rule_t *rule, const uint64_t *values) {
    uint64_t size = rule->unit;
    if (rule->size_from != CASEHARD_SFI_NONE) size = times(size, values[rule->size_from] & largest_count(rule));
    if (UNLIKELY(rule->count_from != CASEHARD_SFI_NONE)) size = times(size, values[rule->count_from] & largest_count(rule));
    return size;
}
#endif
