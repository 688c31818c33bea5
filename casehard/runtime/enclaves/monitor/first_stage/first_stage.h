/* The first stage, and the cryptography that it shares with the monitor. It calls nothing that it has not measured. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uintptr_t word;
typedef uint32_t number[8]; /* 256 bits, little-endian */

#define CSR_READ(csr) ({ word value_; __asm__ volatile("csrr %0, " #csr : "=r"(value_)); value_; })
#define CSR_WRITE(csr, value) __asm__ volatile("csrw " #csr ", %0" : : "r"((word)(value)))
#define CSR_SET(csr, bits) __asm__ volatile("csrs " #csr ", %0" : : "r"((word)(bits)))
#define CSR_CLEAR(csr, bits) __asm__ volatile("csrc " #csr ", %0" : : "r"((word)(bits)))

void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int value, size_t size);
bool are_equal(const void *one, const void *other, size_t size);

struct sha512 { uint64_t state[8]; uint8_t block[128]; uint32_t length; };
void sha512_start(struct sha512 *hash);
void sha512_add(struct sha512 *hash, const void *data, size_t size);
void sha512_finish(struct sha512 *hash, void *digest, size_t size);
void measure(number digest, word start, word end);

void multiply_wide(uint32_t product[16], const number one, const number other);
void reduce_once(number value, const number modulus);
void field_add(number sum, const number one, const number other);
void field_subtract(number difference, const number one, const number other);
void field_multiply(number product, const number one, const number other);
void field_normalize(number value);

struct point { number x, y, z, t; };
struct multiplication { number scalar, inverse; struct point point; unsigned step; };
struct signing_key { number scalar, prefix, public_key; };
struct signature { number r, s; };
struct message { const void *head, *tail; size_t head_size, tail_size; };
/* All zeros to begin with. */
struct signing {
    unsigned phase, reduced;
    uint32_t wide[16];
    struct multiplication by_nonce;
    struct signature signature;
};

void expand_key(struct signing_key *key, const number seed);
/* Does a short part of the work, and says whether it is done. The message must not change in between. */
bool sign_further(struct signing *signing, const struct signing_key *key, const struct message *message);

/* The device's word that this monitor has this key. */
struct certificate { char magic[8]; number monitor, public_key; struct signature signature; };
/* It lies just above the stack. */
struct identity { struct signing_key key; struct certificate certificate; };
