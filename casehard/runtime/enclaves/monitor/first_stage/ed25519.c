/* Ed25519 signatures, after RFC 8032, 5.1. No branch and no address depends on a secret. */
#include "first_stage.h"

static const number twice_d =
    {0x26b2f159, 0xebd69b94, 0x8283b156, 0x00e0149a, 0xeef3d130, 0x198e80f2, 0x56dffce7, 0x2406d9dc};
static const number order =
    {0x5cf5d3ed, 0x5812631a, 0xa2f79cd6, 0x14def9de, 0x00000000, 0x00000000, 0x00000000, 0x10000000};
static const struct point base = {
    {0x8f25d51a, 0xc9562d60, 0x9525a7b2, 0x692cc760, 0xfdd6dc5c, 0xc0a4e231, 0xcd6e53fe, 0x216936d3},
    {0x66666658, 0x66666666, 0x66666666, 0x66666666, 0x66666666, 0x66666666, 0x66666666, 0x66666666},
    {1},
    {0xa5b7dda3, 0x6dde8ab3, 0x775152f5, 0x20f09f80, 0x64abe37d, 0x66ea4e8e, 0xd78b7665, 0x67875f0f},
};

enum { SCALAR_BITS = 256, EXPONENT_BITS = 255 };
enum phase { HASH_NONCE, REDUCE_NONCE, MULTIPLY_BASE, HASH_CHALLENGE, REDUCE_CHALLENGE, COMBINE, REDUCE_SUM, SIGNED };

/* The formula of 5.1.4 is complete, so it doubles too. */
static void add_points(struct point *sum, const struct point *one, const struct point *other) {
    number a, b, c, d, e;
    field_subtract(a, one->y, one->x), field_subtract(e, other->y, other->x), field_multiply(a, a, e);
    field_add(b, one->y, one->x), field_add(e, other->y, other->x), field_multiply(b, b, e);
    field_multiply(c, one->t, other->t), field_multiply(c, c, twice_d);
    field_multiply(d, one->z, other->z), field_add(d, d, d);
    field_subtract(e, b, a), field_add(b, b, a);
    field_subtract(a, d, c), field_add(d, d, c);
    field_multiply(sum->x, e, a), field_multiply(sum->y, d, b);
    field_multiply(sum->t, e, b), field_multiply(sum->z, a, d);
}

static void double_and_add(struct point *point, uint32_t bit) {
    struct point more;
    add_points(point, point, point);
    add_points(&more, point, &base);
    uint32_t *kept = (uint32_t *)point, *offered = (uint32_t *)&more;
    for (unsigned at = 0; at < sizeof more / sizeof *kept; at++) kept[at] ^= (kept[at] ^ offered[at]) & -bit;
}

/* One bit of the scalar, or of the power p - 2 that inverts z. At the end, it encodes the point. */
static bool multiply_further(struct multiplication *work, number encoded) {
    struct point *point = &work->point;
    unsigned step = work->step++;
    if (step == 0) point->y[0] = point->z[0] = work->inverse[0] = 1;
    if (step < SCALAR_BITS) {
        unsigned bit = SCALAR_BITS - 1 - step;
        double_and_add(point, work->scalar[bit / 32] >> bit % 32 & 1);
        return false;
    }
    unsigned bit = SCALAR_BITS + EXPONENT_BITS - 1 - step;
    field_multiply(work->inverse, work->inverse, work->inverse);
    if (bit != 2 && bit != 4) field_multiply(work->inverse, work->inverse, point->z);
    if (bit) return false;
    field_multiply(point->x, point->x, work->inverse), field_normalize(point->x);
    field_multiply(encoded, point->y, work->inverse), field_normalize(encoded);
    encoded[7] |= point->x[0] << 31;
    return true;
}

/* One word of `wide`, from the highest. At the end, `result` is all of it modulo the order. */
static bool reduce_further(struct signing *signing, number result) {
    if (signing->reduced == 0) memset(result, 0, sizeof(number));
    uint32_t next = signing->wide[15 - signing->reduced];
    for (unsigned bit = 32; bit--;) {
        for (unsigned at = 7; at; at--) result[at] = result[at] << 1 | result[at - 1] >> 31;
        result[0] = result[0] << 1 | (next >> bit & 1);
        reduce_once(result, order);
    }
    signing->reduced = (signing->reduced + 1) % 16;
    return signing->reduced == 0;
}

static void hash_behind(uint32_t wide[16], const number first, const uint32_t *second, const struct message *message) {
    struct sha512 hash;
    sha512_start(&hash);
    sha512_add(&hash, first, sizeof(number));
    sha512_add(&hash, second, second ? sizeof(number) : 0);
    sha512_add(&hash, message->head, message->head_size);
    sha512_add(&hash, message->tail, message->tail_size);
    sha512_finish(&hash, wide, 64);
}

void expand_key(struct signing_key *key, const number seed) {
    struct multiplication work = {0};
    uint32_t wide[16];
    hash_behind(wide, seed, NULL, &(struct message){0});
    wide[0] &= ~7u;
    wide[7] = (wide[7] & 0x7fffffff) | 0x40000000;
    memcpy(key->scalar, wide, sizeof(number));
    memcpy(key->prefix, wide + 8, sizeof(number));
    memcpy(work.scalar, wide, sizeof(number));
    while (!multiply_further(&work, key->public_key)) {}
}

static void combine(struct signing *signing, const struct signing_key *key) {
    uint64_t carry = 0;
    multiply_wide(signing->wide, signing->signature.s, key->scalar);
    for (unsigned at = 0; at < 16; at++, carry >>= 32) {
        carry += (uint64_t)signing->wide[at] + (at < 8 ? signing->by_nonce.scalar[at] : 0);
        signing->wide[at] = (uint32_t)carry;
    }
}

bool sign_further(struct signing *signing, const struct signing_key *key, const struct message *message) {
    struct signature *signature = &signing->signature;
    bool is_done = true;
    switch (signing->phase) {
    case HASH_NONCE: hash_behind(signing->wide, key->prefix, NULL, message); break;
    case REDUCE_NONCE: is_done = reduce_further(signing, signing->by_nonce.scalar); break;
    case MULTIPLY_BASE: is_done = multiply_further(&signing->by_nonce, signature->r); break;
    case HASH_CHALLENGE: hash_behind(signing->wide, signature->r, key->public_key, message); break;
    case REDUCE_CHALLENGE: case REDUCE_SUM: is_done = reduce_further(signing, signature->s); break;
    case COMBINE: combine(signing, key); break;
    }
    return is_done && ++signing->phase == SIGNED;
}
