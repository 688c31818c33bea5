/* Calls handwritten.S. Hardened, it must print exactly the same lines. */
#include <stdio.h>

unsigned cells[1024], *cell_pointer = cells + 16;

#define EACH(do) do(return_through_r3) do(pair_as_prologue) do(link_in_a_register) do(jump_by_pop) do(add_to_pc) \
    do(absolute_table) do(own_middle) do(two_entries) do(second_entry) do(borrows_a_tail) do(data_after_a_call) \
    do(escaping_literal) do(flags_across_stores) do(no_free_register) do(out_of_range)
#define DECLARE(name) unsigned name(unsigned);
#define DIRECT(name) printf(#name " %u\n", name(input));
#define POINTER(name) name,
EACH(DECLARE)

int main(void) {
    static unsigned (*volatile const pointers[])(unsigned) = {EACH(POINTER)};
    for (unsigned input = 0; input < 5; input++) {
        EACH(DIRECT)
        for (unsigned i = 0; i < sizeof pointers / sizeof *pointers; i++) printf("%u ", pointers[i](input));
    }
    unsigned sum = 0;
    for (unsigned i = 0; i < 1024; i++) sum = sum * 31 + cells[i];
    printf("cells %u\n", sum);
    return 0;
}
