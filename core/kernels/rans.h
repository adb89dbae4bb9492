/* Interleaved rANS, as fx-pbuf(5) specifies it. Symbols are dealt to the lanes a row at a time.
 * Each is a token of one byte; a quantizer's index also has low bits, which follow as they are. */
#ifndef FX_CORE_KERNELS_RANS_H
#define FX_CORE_KERNELS_RANS_H

#include "core/base/bytes.h"

enum {
    FX_RANS_PRECISION = 12,
    FX_RANS_SLOTS = 1 << FX_RANS_PRECISION,
    FX_RANS_LOWEST = 1 << 15, /* A state stays from here to INT32_MAX. */
    FX_RANS_MAX_LANES = 32,
    FX_RANS_PIECE = 10, /* Low bits go in two pieces of up to this many: more would waste space. */
    FX_RANS_STEPS = 3,  /* So a symbol takes at most this many words. */
    FX_RANS_SLACK = 16, /* An encoder may write this many bytes before its first word. */
};

typedef struct {
    size_t lanes; /* A power of two. */
    uint32_t states[FX_RANS_MAX_LANES];
} fx_rans;

/* For a token, `start | frequency << 16`. */
static inline uint32_t fx_rans_range(uint32_t start, uint32_t frequency)
{
    return start | frequency << 16;
}

/* For a slot: whose it is, and which of that token's slots. */
static inline uint32_t fx_rans_slot(uint32_t token, uint32_t offset, uint32_t frequency)
{
    return token | offset << 8 | (frequency - 1) << 20;
}

/* With `contexts`, there are several tables end to end, and each symbol has the number of its own.
 * Without, there is one. */
static inline const uint8_t *fx_contexts_from(const uint8_t *contexts, size_t first)
{
    return contexts ? contexts + first : NULL;
}

/* Codes in reverse: writes words down from `end`, and returns the first. `indices` may be NULL. */
typedef uint8_t *fx_rans_encoder(fx_rans *coder, const uint32_t *ranges, const uint8_t *contexts,
                                 const uint8_t *tokens, const int32_t *indices, size_t count,
                                 uint8_t *end);
/* One of `tokens` and `indices` is NULL. The states must be in their range. */
typedef void fx_rans_decoder(fx_rans *coder, const uint32_t *slots, const uint8_t *contexts,
                             fx_cursor *words, uint8_t *tokens, int32_t *indices, size_t count);

#define FX_INDEX_LIMIT (1 << 23)
#define FX_ESCAPE INT32_MIN /* The index of a value that is stored as it is. */

/* An index's token is twice its class, plus its sign. A magnitude under 16 is a class of its own;
 * from there on, a class is a float's exponent and top two mantissa bits. Minus zero escapes. */
enum {
    FX_TOKEN_ESCAPE = 1,
    FX_INDEX_TOKENS = 184,
    FX_TOKEN_BITS = 8,
    FX_TOKEN_COUNT = 1 << FX_TOKEN_BITS
};
enum { FX_EXACT_CLASSES = 16, FX_CLASS_BIAS = (131 << 2) - FX_EXACT_CLASSES };

static inline uint32_t fx_magnitude_of(int32_t index)
{
    return index < 0 ? -(uint32_t)index : (uint32_t)index;
}

static inline uint8_t fx_token_of(int32_t index)
{
    if (index == FX_ESCAPE)
        return FX_TOKEN_ESCAPE;
    uint32_t class = fx_magnitude_of(index);
    if (class >= FX_EXACT_CLASSES)
        class = (fx_float_bits((float)class) >> 21) - FX_CLASS_BIAS;
    return (uint8_t)(2 * class + (index < 0));
}

static inline unsigned fx_low_bit_count(unsigned token)
{
    return token < 2 * FX_EXACT_CLASSES ? 0 : token / 8 - 2;
}

#endif
