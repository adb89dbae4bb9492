/* rANS in plain C, and the shuffles that the vector versions move words with. */
#include "core/base/error.h"
#include "core/kernels/kernel_set.h"

fx_word_shuffles fx_rans_shuffles;

__attribute__((constructor)) static void fill_shuffles(void)
{
    for (unsigned lanes = 0; lanes < 256; lanes++) {
        unsigned rank = 0, first = 8 - (unsigned)__builtin_popcount(lanes);
        for (unsigned lane = 0; lane < 8; lane++) {
            bool takes_part = lanes >> lane & 1;
            fx_rans_shuffles.deal[lanes][lane] =
                (uint16_t)(takes_part ? 0x202 * rank + 0x100 : 0xffff);
            if (takes_part)
                fx_rans_shuffles.collect[lanes][first + rank++] = (uint16_t)(0x202 * lane + 0x100);
        }
    }
}

static inline unsigned piece_width(unsigned token, unsigned shift)
{
    unsigned width = fx_low_bit_count(token);
    return FX_MIN(width - FX_MIN(width, shift), (unsigned)FX_RANS_PIECE);
}

/* Without a branch, which would be wrong half the time. */
static inline uint32_t shed(uint32_t state, uint32_t highest, uint8_t **end)
{
    bool full = state > highest;
    fx_store(*end - 2, state, 2);
    *end -= 2 * (size_t)full;
    return state >> 16 * full;
}

static inline uint8_t *put_pieces(uint32_t *states, const uint8_t *tokens, const int32_t *indices,
                                  size_t lanes, unsigned shift, uint8_t *end)
{
    while (lanes--) {
        unsigned width = piece_width(tokens[lanes], shift);
        uint32_t piece = fx_magnitude_of(indices[lanes]) >> shift & ((1U << width) - 1);
        states[lanes] = shed(states[lanes], (uint32_t)INT32_MAX >> width, &end) << width | piece;
    }
    return end;
}

static inline uint8_t *put_tokens(uint32_t *states, const uint32_t *ranges, const uint8_t *contexts,
                                  const uint8_t *tokens, size_t lanes, uint8_t *end)
{
    while (lanes--) {
        uint32_t range = ranges[(contexts ? contexts[lanes] * FX_TOKEN_COUNT : 0) + tokens[lanes]];
        uint32_t start = range & 0xffff, frequency = range >> 16;
        uint32_t state = shed(states[lanes], (frequency << (31 - FX_RANS_PRECISION)) - 1, &end);
        states[lanes] = (state / frequency << FX_RANS_PRECISION) + state % frequency + start;
    }
    return end;
}

static inline unsigned widest_of(const uint8_t *tokens, size_t lanes)
{
    uint8_t greatest = 0;
    for (size_t i = 0; i < lanes; i++)
        greatest = FX_MAX(greatest, tokens[i]);
    return fx_low_bit_count(greatest);
}

uint8_t *fx_rans_encode_portable(fx_rans *coder, const uint32_t *ranges, const uint8_t *contexts,
                                 const uint8_t *tokens, const int32_t *indices, size_t count,
                                 uint8_t *end)
{
    while (count) {
        size_t lanes = ((count - 1) & (coder->lanes - 1)) + 1;
        count -= lanes;
        unsigned widest = indices ? widest_of(tokens + count, lanes) : 0;
        if (widest > FX_RANS_PIECE)
            end = put_pieces(coder->states, tokens + count, indices + count, lanes, FX_RANS_PIECE,
                             end);
        if (widest)
            end = put_pieces(coder->states, tokens + count, indices + count, lanes, 0, end);
        end = put_tokens(coder->states, ranges, fx_contexts_from(contexts, count), tokens + count,
                         lanes, end);
    }
    return end;
}

/* `taken` may pass the end, where every word is zero. */
typedef struct {
    fx_span words;
    size_t taken;
} word_reader;

static inline uint32_t refill(uint32_t state, word_reader *r)
{
    bool low = state < FX_RANS_LOWEST;
    uint32_t word =
        r->taken + 2 <= r->words.size ? (uint32_t)fx_load(r->words.data + r->taken, 2) : 0;
    r->taken += 2 * (size_t)low;
    return state << 16 * low | (word & -(uint32_t)low);
}

static inline void take_tokens(uint32_t *states, const uint32_t *slots, const uint8_t *contexts,
                               uint8_t *tokens, size_t lanes, word_reader *r)
{
    for (size_t i = 0; i < lanes; i++) {
        size_t table = contexts ? contexts[i] : 0;
        uint32_t slot = slots[table * FX_RANS_SLOTS + states[i] % FX_RANS_SLOTS];
        uint32_t frequency = (slot >> 20) + 1, offset = slot >> 8 & (FX_RANS_SLOTS - 1);
        states[i] = refill(frequency * (states[i] >> FX_RANS_PRECISION) + offset, r);
        tokens[i] = (uint8_t)slot;
    }
}

static inline void take_indices(uint32_t *states, const uint8_t *tokens, int32_t *indices,
                                size_t lanes, word_reader *r)
{
    for (size_t i = 0; i < lanes; i++) {
        int32_t class = tokens[i] / 2;
        indices[i] =
            class < FX_EXACT_CLASSES ? class : (4 + class % 4) << fx_low_bit_count(tokens[i]);
    }
    for (unsigned shift = 0, widest = widest_of(tokens, lanes); shift < widest;
         shift += FX_RANS_PIECE) {
        for (size_t i = 0; i < lanes; i++) {
            unsigned width = piece_width(tokens[i], shift);
            indices[i] |= (int32_t)((states[i] & ((1U << width) - 1)) << shift);
            states[i] = refill(states[i] >> width, r);
        }
    }
    for (size_t i = 0; i < lanes; i++)
        indices[i] =
            tokens[i] == FX_TOKEN_ESCAPE ? FX_ESCAPE : indices[i] * (1 - tokens[i] % 2 * 2);
}

void fx_rans_decode_portable(fx_rans *coder, const uint32_t *slots, const uint8_t *contexts,
                             fx_cursor *words, uint8_t *tokens, int32_t *indices, size_t count)
{
    word_reader r = {{words->data, words->left}, 0};
    for (size_t done = 0; done < count; done += coder->lanes) {
        uint8_t row[FX_RANS_MAX_LANES];
        size_t lanes = FX_MIN(count - done, coder->lanes);
        take_tokens(coder->states, slots, fx_contexts_from(contexts, done),
                    tokens ? tokens + done : row, lanes, &r);
        if (!tokens)
            take_indices(coder->states, row, indices + done, lanes, &r);
    }
    fx_take(words, r.taken);
}
