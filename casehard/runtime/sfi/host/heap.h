/* Tagging allocators, around the host's own.
 *
 * A block is a header of one granule with the tag 15, then the extension's memory. Only the runtime sets that tag, so
 * a header cannot be forged. */
#ifndef CASEHARD_SFI_HEAP_H
#define CASEHARD_SFI_HEAP_H
#include "tags.h"

#define NOT_A_BLOCK (~(ADDRESS_LIMIT - 1) | (GRANULE - 1))

struct header {
    word_t owner, size;
};

/* Takes a block from the extension, and returns its size. The host's pointer to it is one granule lower. */
INLINE uint64_t release_block(uint64_t tag, uint64_t start) {
    uint64_t block = start - GRANULE, header = with_tag(block, HEADER_TAG), owner = tag;
    if (UNLIKELY(start & NOT_A_BLOCK || as_tagged(block) != header)) casehard_sfi_violate(CASEHARD_SFI_BAD_FREE, start);
    /* Of two threads that free it at once, the loser finds no owner, or faults on the tag. */
    __asm__ volatile(MTE "casa %0, xzr, [%1]" : "+r"(owner) : "r"(header) : "memory");
    if (UNLIKELY(owner != tag)) casehard_sfi_violate(CASEHARD_SFI_BAD_FREE, start);
    uint64_t size = ((const struct header *)block)->size;
    set_tags(block, start + size, HOST_TAG);
    return size;
}

/* Gives a block to the extension, and returns its pointer. All but the first `kept` bytes are zeroed. */
INLINE uint64_t adopt_block(uint64_t tag, uint64_t block, uint64_t size, uint64_t kept) {
    uint64_t start = block + GRANULE;
    if (UNLIKELY(block & NOT_A_BLOCK)) casehard_sfi_violate(CASEHARD_SFI_BAD_ALLOCATOR, block);
    set_tags(start, start + kept, tag);
    zero_and_set_tags(start + kept, start + size, tag);
    /* The header comes last, so that no other thread can free a block that is half made. */
    __asm__ volatile(MTE "dmb ishst; stgp %1, %2, [%0]" : : "r"(with_tag(block, HEADER_TAG)), "r"(tag), "r"(size) : "memory");
    return start;
}

/* The host has copied what the old block held. If it has failed, the extension gets the old one back. */
INLINE uint64_t adopt_resized(uint64_t tag, uint64_t block, uint64_t size, uint64_t old_block, uint64_t old_size) {
    if (block) return adopt_block(tag, block, size, smaller(old_size, size));
    if (old_block) adopt_block(tag, old_block, old_size, old_size);
    return 0;
}
#endif
