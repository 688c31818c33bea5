/* Numbers modulo p = 2^255 - 19. Any 256 bits stand for one, and 2^256 is 38. */
#include "first_stage.h"

static const number prime = {0xffffffed, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u, 0x7fffffff};

/* After a second overflow the value is small, so there is no third. */
static void fold(number value, uint32_t overflow) {
    uint64_t carry = 38 * overflow;
    for (unsigned at = 0; at < 8; at++, carry >>= 32) value[at] = (uint32_t)(carry += value[at]);
    value[0] += 38 * (uint32_t)carry;
}

void multiply_wide(uint32_t product[16], const number one, const number other) {
    memset(product, 0, sizeof(number));
    for (unsigned row = 0; row < 8; row++) {
        uint64_t carry = 0;
        for (unsigned at = 0; at < 8; at++, carry >>= 32)
            product[row + at] = (uint32_t)(carry += (uint64_t)one[row] * other[at] + product[row + at]);
        product[row + 8] = (uint32_t)carry;
    }
}

/* Subtracts the modulus, unless the value is less. */
void reduce_once(number value, const number modulus) {
    number less;
    uint64_t carry = 1;
    for (unsigned at = 0; at < 8; at++, carry >>= 32)
        less[at] = (uint32_t)(carry += (uint64_t)value[at] + ~modulus[at]);
    for (unsigned at = 0; at < 8; at++) value[at] ^= (value[at] ^ less[at]) & -(uint32_t)carry;
}

void field_add(number sum, const number one, const number other) {
    uint64_t carry = 0;
    for (unsigned at = 0; at < 8; at++, carry >>= 32) sum[at] = (uint32_t)(carry += (uint64_t)one[at] + other[at]);
    fold(sum, (uint32_t)carry);
}

/* The complement of x is 37 - x. */
void field_subtract(number difference, const number one, const number other) {
    uint64_t carry = 0;
    for (unsigned at = 0; at < 8; at++, carry >>= 32)
        difference[at] = (uint32_t)(carry += (uint64_t)one[at] + ~other[at] + (prime[at] - (at ? 0 : 37)));
    fold(difference, (uint32_t)carry);
}

void field_multiply(number product, const number one, const number other) {
    uint32_t wide[16];
    uint64_t carry = 0;
    multiply_wide(wide, one, other);
    for (unsigned at = 0; at < 8; at++, carry >>= 32)
        product[at] = (uint32_t)(carry += (uint64_t)wide[at + 8] * 38 + wide[at]);
    fold(product, (uint32_t)carry);
}

void field_normalize(number value) {
    reduce_once(value, prime);
    reduce_once(value, prime);
}
