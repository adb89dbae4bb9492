/* Adds 64 bits at a time. With the top bit of each word set aside, no carry can leave its word. */
#include "pipelines/rounds/masks/packed.h"

enum { LIMB_BITS = 64, LIMB = LIMB_BITS / 8 };

void fx_words_pack(uint8_t *packed, const uint64_t *words, size_t count, unsigned width)
{
    uint64_t limb = 0, low_bits = UINT64_MAX >> (LIMB_BITS - width);
    unsigned used = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t word = words[i] & low_bits;
        limb |= word << used;
        used += width;
        if (used < LIMB_BITS)
            continue;
        fx_store(packed, limb, LIMB);
        packed += LIMB;
        used -= LIMB_BITS;
        limb = used ? word >> (width - used) : 0;
    }
    if (used)
        fx_store(packed, limb, (used + 7) / 8);
}

static uint64_t load_limb(const uint8_t *from, size_t left)
{
    return left >= LIMB ? fx_load(from, LIMB) : fx_load(from, left);
}

void fx_words_unpack(uint64_t *words, const uint8_t *packed, size_t count, unsigned width)
{
    size_t size = fx_words_size(count, width);
    for (size_t i = 0; i < count; i++) {
        size_t at = i * width / 8;
        unsigned shift = i * width % 8;
        uint64_t word = load_limb(packed + at, size - at) >> shift;
        if (shift + width > LIMB_BITS)
            word |= (uint64_t)packed[at + LIMB] << (LIMB_BITS - shift);
        words[i] = word & (UINT64_MAX >> (LIMB_BITS - width));
    }
}

static inline uint64_t add_limbs(uint64_t a, uint64_t b, uint64_t tops, bool *carry)
{
    uint64_t sum;
    bool first = __builtin_add_overflow(a & ~tops, b & ~tops, &sum);
    *carry = __builtin_add_overflow(sum, (uint64_t)*carry, &sum) | first;
    return sum ^ ((a ^ b) & tops);
}

/* `flip` is all ones to subtract, since a - b is ~(~a + b). */
static void combine(uint8_t *packed, const uint8_t *other, size_t count, unsigned width,
                    uint64_t flip)
{
    uint64_t tops[LIMB_BITS] = {0}; /* They repeat after `width` limbs. */
    for (unsigned bit = width - 1; bit < width * LIMB_BITS; bit += width)
        tops[bit / LIMB_BITS] |= (uint64_t)1 << bit % LIMB_BITS;

    bool carry = false;
    unsigned phase = 0;
    size_t bits = count * width;
    for (; bits >= LIMB_BITS; bits -= LIMB_BITS, packed += LIMB, other += LIMB) {
        uint64_t a = fx_load(packed, LIMB) ^ flip;
        fx_store(packed, add_limbs(a, fx_load(other, LIMB), tops[phase], &carry) ^ flip, LIMB);
        phase = phase + 1 == width ? 0 : phase + 1;
    }
    if (bits) {
        size_t left = (bits + 7) / 8;
        uint64_t a = fx_load(packed, left) ^ flip;
        uint64_t sum = add_limbs(a, fx_load(other, left), tops[phase], &carry) ^ flip;
        fx_store(packed, sum & (UINT64_MAX >> (LIMB_BITS - bits)), left);
    }
}

void fx_words_add(uint8_t *packed, const uint8_t *other, size_t count, unsigned width)
{
    combine(packed, other, count, width, 0);
}

void fx_words_subtract(uint8_t *packed, const uint8_t *other, size_t count, unsigned width)
{
    combine(packed, other, count, width, UINT64_MAX);
}
