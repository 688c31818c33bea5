#include "first_stage.h"

void *memcpy(void *to, const void *from, size_t size) {
    uint8_t *next = to, *end = next + size;
    const uint8_t *source = from;
    if (((word)to | (word)from) % 4 == 0) {
        for (uint8_t *last = end - size % 64; next != last; next += 64, source += 64)
#pragma GCC unroll 16
            for (unsigned at = 0; at < 16; at++) ((uint32_t *)next)[at] = ((const uint32_t *)source)[at];
        for (uint8_t *last = end - size % 4; next != last; next += 4, source += 4)
            *(uint32_t *)next = *(const uint32_t *)source;
    }
    while (next != end) *next++ = *source++;
    return to;
}

void *memset(void *to, int value, size_t size) {
    uint8_t *next = to, *end = next + size;
    if (!value && (word)to % sizeof(word) == 0)
        for (uint8_t *last = end - size % sizeof(word); next != last; next += sizeof(word)) *(word *)next = 0;
    while (next != end) *next++ = (uint8_t)value;
    return to;
}

/* Not for secrets: it stops at the first difference. */
bool are_equal(const void *one, const void *other, size_t size) {
    for (size_t at = 0; at < size; at++)
        if (((const uint8_t *)one)[at] != ((const uint8_t *)other)[at]) return false;
    return true;
}
