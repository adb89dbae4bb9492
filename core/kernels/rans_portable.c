/* rANS in plain C, and the shuffles that the vector versions move words with. */
#include "core/base/error.h"
#include "core/kernels/kernel_set.h"

/* The compiler fills the tables. These list `row` of each number whose hex digits start with `x`.
 */
/* clang-format off */
#define EACH_16(row, x) \
    row(x##0), row(x##1), row(x##2), row(x##3), row(x##4), row(x##5), row(x##6), row(x##7), \
    row(x##8), row(x##9), row(x##a), row(x##b), row(x##c), row(x##d), row(x##e), row(x##f)
#define EACH_256(row, x) \
    EACH_16(row, x##0), EACH_16(row, x##1), EACH_16(row, x##2), EACH_16(row, x##3), \
    EACH_16(row, x##4), EACH_16(row, x##5), EACH_16(row, x##6), EACH_16(row, x##7), \
    EACH_16(row, x##8), EACH_16(row, x##9), EACH_16(row, x##a), EACH_16(row, x##b), \
    EACH_16(row, x##c), EACH_16(row, x##d), EACH_16(row, x##e), EACH_16(row, x##f)
#define EACH_LANE(f, set) \
    {f(set, 0), f(set, 1), f(set, 2), f(set, 3), f(set, 4), f(set, 5), f(set, 6), f(set, 7)}
/* clang-format on */

#define BYTES_OF_WORD(n) (0x202 * (n) + 0x100)
/* A lane of the set gets the word after those of the lanes below it. */
#define DEALT(set, lane) \
    ((set) >> (lane)&1 ? BYTES_OF_WORD(__builtin_popcount((set) % (1 << (lane)))) : 0xffff)
/* Place 7 takes the highest lane of the set, place 6 the next, and so on. */
#define REACHES(set, lane, place) (__builtin_popcount((set) >> (lane)) + (place) > 7)
#define COLLECTED(set, place)                                                                \
    BYTES_OF_WORD(REACHES(set, 1, place) + REACHES(set, 2, place) + REACHES(set, 3, place) + \
                  REACHES(set, 4, place) + REACHES(set, 5, place) + REACHES(set, 6, place) + \
                  REACHES(set, 7, place))
#define DEAL(set) EACH_LANE(DEALT, set)
#define COLLECT(set) EACH_LANE(COLLECTED, set)

const fx_word_shuffles fx_rans_shuffles = {.deal = {EACH_256(DEAL, 0x)},
                                           .collect = {EACH_256(COLLECT, 0x)}};

/* Multiplying by one of these is quicker than dividing. It is exact, as a state that has shed its
 * word is under frequency * 2^19, and a reciprocal is rounded up by less than 1 / 2^43. */
enum { RECIPROCAL_BITS = 31 + FX_RANS_PRECISION };
#define RECIPROCAL(less_one) (((1ULL << RECIPROCAL_BITS) + (less_one)) / ((less_one) + 1))
#define RECIPROCALS(x) EACH_256(RECIPROCAL, x)
static const uint64_t reciprocals[FX_RANS_SLOTS + 1] = {0,
                                                        RECIPROCALS(0x0),
                                                        RECIPROCALS(0x1),
                                                        RECIPROCALS(0x2),
                                                        RECIPROCALS(0x3),
                                                        RECIPROCALS(0x4),
                                                        RECIPROCALS(0x5),
                                                        RECIPROCALS(0x6),
                                                        RECIPROCALS(0x7),
                                                        RECIPROCALS(0x8),
                                                        RECIPROCALS(0x9),
                                                        RECIPROCALS(0xa),
                                                        RECIPROCALS(0xb),
                                                        RECIPROCALS(0xc),
                                                        RECIPROCALS(0xd),
                                                        RECIPROCALS(0xe),
                                                        RECIPROCALS(0xf)};

static inline unsigned piece_width(unsigned token, unsigned shift)
{
    unsigned width = fx_low_bit_count(token);
    return FX_MIN(width - FX_MIN(width, shift), (unsigned)FX_RANS_PIECE);
}

/* Without a branch, which would be wrong half the time. */
static inline uint32_t shed(uint32_t state, uint32_t highest, uint8_t **end)
{
    uint32_t full = -((highest - state) >> 31); /* All ones, or none. */
    fx_store(*end - 2, state, 2);
    *end -= full & 2;
    return state ^ ((state ^ state >> 16) & full);
}

static inline uint32_t put_piece(uint32_t state, unsigned token, int32_t index, unsigned shift,
                                 uint8_t **end)
{
    unsigned width = piece_width(token, shift);
    uint32_t piece = fx_magnitude_of(index) >> shift & ((1U << width) - 1);
    return shed(state, (uint32_t)INT32_MAX >> width, end) << width | piece;
}

static inline uint8_t *put_pieces(uint32_t *states, const uint8_t *tokens, const int32_t *indices,
                                  size_t lanes, unsigned shift, uint8_t *end)
{
    while (lanes--)
        states[lanes] = put_piece(states[lanes], tokens[lanes], indices[lanes], shift, &end);
    return end;
}

static inline uint32_t put_token(uint32_t state, uint32_t range, uint8_t **end)
{
    uint32_t start = range & 0xffff, frequency = range >> 16;
    state = shed(state, (frequency << (31 - FX_RANS_PRECISION)) - 1, end);
    uint32_t quotient = (uint32_t)(state * reciprocals[frequency] >> RECIPROCAL_BITS);
    return state + start + quotient * (FX_RANS_SLOTS - frequency);
}

static inline uint8_t *put_tokens(uint32_t *states, const uint32_t *ranges, const uint8_t *contexts,
                                  const uint8_t *tokens, size_t lanes, uint8_t *end)
{
    while (lanes--) {
        uint32_t range = ranges[(contexts ? contexts[lanes] * FX_TOKEN_COUNT : 0) + tokens[lanes]];
        states[lanes] = put_token(states[lanes], range, &end);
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

/* A small tensor has two lanes: too few for a vector, but they fit in registers. A piece without
 * bits changes nothing, and is quicker to put than to branch around. */
static inline __attribute__((always_inline)) uint8_t *
put_pairs(uint32_t *states, const uint32_t *ranges, const uint8_t *tokens, const int32_t *indices,
          size_t count, uint8_t *end)
{
    uint32_t even = states[0], odd = states[1];
    for (; count; count -= 2) {
        if (indices) {
            odd = put_piece(odd, tokens[count - 1], indices[count - 1], 0, &end);
            even = put_piece(even, tokens[count - 2], indices[count - 2], 0, &end);
        }
        odd = put_token(odd, ranges[tokens[count - 1]], &end);
        even = put_token(even, ranges[tokens[count - 2]], &end);
    }
    states[0] = even;
    states[1] = odd;
    return end;
}

uint8_t *fx_rans_encode_portable(fx_rans *coder, const uint32_t *ranges, const uint8_t *contexts,
                                 const uint8_t *tokens, const int32_t *indices, size_t count,
                                 uint8_t *end)
{
    unsigned widest_of_all = coder->lanes == 2 && indices ? widest_of(tokens, count) : 0;
    bool in_pairs = coder->lanes == 2 && !contexts && widest_of_all <= FX_RANS_PIECE;
    while (count) {
        if (in_pairs && count % 2 == 0)
            return widest_of_all ? put_pairs(coder->states, ranges, tokens, indices, count, end)
                                 : put_pairs(coder->states, ranges, tokens, NULL, count, end);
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

/* In bytes. A state is under 2^31, so the top bit tells. */
static inline size_t refill_size(uint32_t state)
{
    return (state - FX_RANS_LOWEST) >> 31 << 1;
}

static inline uint32_t refilled(uint32_t state, uint32_t word)
{
    uint32_t longer = state << 16 | word;
    return state < FX_RANS_LOWEST ? longer : state;
}

static inline uint32_t refill(uint32_t state, word_reader *r)
{
    uint32_t word =
        r->taken + 2 <= r->words.size ? (uint32_t)fx_load(r->words.data + r->taken, 2) : 0;
    r->taken += refill_size(state);
    return refilled(state, word);
}

/* The state without the token of `slot`, before it is refilled. */
static inline uint32_t without_token(uint32_t state, uint32_t slot)
{
    uint32_t frequency = (slot >> 20) + 1, offset = slot >> 8 & (FX_RANS_SLOTS - 1);
    return frequency * (state >> FX_RANS_PRECISION) + offset;
}

static inline void take_tokens(uint32_t *states, const uint32_t *slots, const uint8_t *contexts,
                               uint8_t *tokens, size_t lanes, word_reader *r)
{
    for (size_t i = 0; i < lanes; i++) {
        size_t table = contexts ? contexts[i] : 0;
        uint32_t slot = slots[table * FX_RANS_SLOTS + states[i] % FX_RANS_SLOTS];
        states[i] = refill(without_token(states[i], slot), r);
        tokens[i] = (uint8_t)slot;
    }
}

/* The reverse of put_pairs. Returns how many tokens it took: whole pairs, while words remain. */
static size_t take_pairs(uint32_t *states, const uint32_t *slots, uint8_t *tokens, size_t count,
                         word_reader *r)
{
    uint32_t even = states[0], odd = states[1];
    size_t done = 0;
    for (; done + 2 <= count && r->taken + 4 <= r->words.size; done += 2) {
        uint32_t first = slots[even % FX_RANS_SLOTS], second = slots[odd % FX_RANS_SLOTS];
        /* Both words are loaded at once, or the odd lane would wait to learn where its own is. */
        uint32_t words = (uint32_t)fx_load(r->words.data + r->taken, 4);
        even = without_token(even, first);
        odd = without_token(odd, second);
        size_t skip = refill_size(even);
        r->taken += skip + refill_size(odd);
        even = refilled(even, words & 0xffff);
        odd = refilled(odd, words >> 8 * skip & 0xffff);
        tokens[done] = (uint8_t)first;
        tokens[done + 1] = (uint8_t)second;
    }
    states[0] = even;
    states[1] = odd;
    return done;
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
    size_t done = 0;
    if (coder->lanes == 2 && !contexts && tokens)
        done = take_pairs(coder->states, slots, tokens, count, &r);
    for (; done < count; done += coder->lanes) {
        uint8_t row[FX_RANS_MAX_LANES];
        size_t lanes = FX_MIN(count - done, coder->lanes);
        take_tokens(coder->states, slots, fx_contexts_from(contexts, done),
                    tokens ? tokens + done : row, lanes, &r);
        if (!tokens)
            take_indices(coder->states, row, indices + done, lanes, &r);
    }
    fx_take(words, r.taken);
}
