/* Reading and setting the tags of memory. Ranges are whole granules, and addresses have no tag. */
#ifndef CASEHARD_SFI_TAGS_H
#define CASEHARD_SFI_TAGS_H
#include "internal.h"

/* Only these instructions need MTE, so that casehard_sfi_start can refuse on any core. */
#define MTE ".arch armv8.5-a+memtag\n"

extern uint64_t casehard_sfi_tag_block __attribute__((visibility("hidden"))); /* bytes for each LDGM, up to 256 */

INLINE uint64_t with_tag(uint64_t address, uint64_t tag) { return address | tag << 56; }

INLINE uint64_t load_tag(uint64_t into, uint64_t address) {
    __asm__ volatile(MTE "ldg %0, [%1]" : "+r"(into) : "r"(address) : "memory");
    return into;
}

INLINE uint64_t as_tagged(uint64_t address) { return load_tag(address, address); }
INLINE uint64_t top_at(uint64_t pointer) { return load_tag(0, pointer); }
INLINE uint64_t tag_at(uint64_t address) { return as_tagged(address) >> 56; }

/* Whether every granule that [start, end) touches has the tag. The range is not empty, and need not be aligned. */
INLINE bool all_tagged(uint64_t start, uint64_t end, uint64_t tag) {
    uint64_t pattern = tag * 0x1111111111111111, within = casehard_sfi_tag_block - 1, last = end - 1;
    for (uint64_t wanted = ~0ull << (start >> 2 & 60);; wanted = ~0ull << (start >> 2 & 60)) {
        uint64_t tags, stop = start | within;
        /* Each granule's tag lands in the nibble that bits 7 to 4 of its address name. */
        __asm__ volatile(MTE "ldgm %0, [%1]" : "=r"(tags) : "r"(start) : "memory");
        uint64_t wrong = (tags ^ pattern) & wanted;
        if (last <= stop) return !(wrong << (~last >> 2 & 60));
        if (wrong << (~stop >> 2 & 60)) return false;
        start = stop + 1;
    }
}

#define TAG_RANGE(one, two, start, end, tag) \
    do { \
        uint64_t at_ = with_tag(start, tag), size_ = (end) - (start); \
        if (size_ & 16) __asm__ volatile(MTE one " %0, [%0], #16" : "+r"(at_) : : "memory"); \
        if (size_ & 32) __asm__ volatile(MTE two " %0, [%0], #32" : "+r"(at_) : : "memory"); \
        for (size_ >>= 6; size_; size_--) \
            __asm__ volatile(MTE two " %0, [%0], #32\n" two " %0, [%0], #32" : "+r"(at_) : : "memory"); \
    } while (0)

INLINE void set_tags(uint64_t start, uint64_t end, uint64_t tag) { TAG_RANGE("stg", "st2g", start, end, tag); }
INLINE void zero_and_set_tags(uint64_t start, uint64_t end, uint64_t tag) { TAG_RANGE("stzg", "stz2g", start, end, tag); }

/* A pointer's top 16 bits are 0, or the tag for one into the extension's stack. */
INLINE bool is_forged(uint64_t pointer, uint64_t tag) { return pointer >> 48 && pointer >> 48 != tag << 8; }

/* Whether the extension with this tag may touch what a pointer of its own leads to. */
INLINE bool holds(uint64_t pointer, uint64_t size, uint64_t tag) {
    uint64_t start = address_of(pointer);
    return !is_forged(pointer, tag) && size < LOWEST_ADDRESS && (!size || all_tagged(start, start + size, tag));
}
#endif
