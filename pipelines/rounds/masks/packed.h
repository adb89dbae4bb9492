/* Words of 1 to 64 bits, packed end to end from the lowest bit. Sums wrap in each word. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_PACKED_H
#define FX_PIPELINES_ROUNDS_MASKS_PACKED_H

#include "core/base/bytes.h"

/* In bytes. The spare bits of the last are zero. */
static inline size_t fx_words_size(size_t count, unsigned width)
{
    return (count * width + 7) / 8;
}

/* The first takes the low bits of each word, and the second leaves the others zero. */
void fx_words_pack(uint8_t *packed, const uint64_t *words, size_t count, unsigned width);
void fx_words_unpack(uint64_t *words, const uint8_t *packed, size_t count, unsigned width);

/* These work on the packed form, and ignore the spare bits of `other`. */
void fx_words_add(uint8_t *packed, const uint8_t *other, size_t count, unsigned width);
void fx_words_subtract(uint8_t *packed, const uint8_t *other, size_t count, unsigned width);

#endif
