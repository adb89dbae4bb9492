/* rANS with four lanes to a vector. It follows rans_avx2.c step for step. */
#include "core/kernels/neon.h"

#ifdef __aarch64__

enum { WIDTH = 4, MAX_VECTORS = FX_RANS_MAX_LANES / WIDTH };

static inline unsigned lanes_where(uint32x4_t truths)
{
    return vaddvq_u32(vandq_u32(truths, (uint32x4_t){1, 2, 4, 8}));
}

static inline uint32x4_t left(uint32x4_t numbers, uint32x4_t by)
{
    return vshlq_u32(numbers, vreinterpretq_s32_u32(by));
}

static inline uint32x4_t right(uint32x4_t numbers, uint32x4_t by)
{
    return vshlq_u32(numbers, vnegq_s32(vreinterpretq_s32_u32(by)));
}

static inline uint32x4_t gather(const uint32_t *table, uint32x4_t at)
{
    return (uint32x4_t){table[at[0]], table[at[1]], table[at[2]], table[at[3]]};
}

static inline uint32x4_t load_bytes(const uint8_t *bytes)
{
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(fx_load(bytes, WIDTH)))));
}

/* Where the table of each lane from `first` on starts, among tables of `size` entries each. */
static inline uint32x4_t table_starts(const uint8_t *contexts, size_t first, uint32_t size)
{
    return contexts ? vmulq_n_u32(load_bytes(contexts + first), size) : vdupq_n_u32(0);
}

static inline uint32x4_t low_bit_counts(uint32x4_t tokens)
{
    return vandq_u32(vcgeq_u32(tokens, vdupq_n_u32(2 * FX_EXACT_CLASSES)),
                     vsubq_u32(vshrq_n_u32(tokens, 3), vdupq_n_u32(2)));
}

static inline uint32x4_t piece_widths(uint32x4_t tokens, unsigned shift)
{
    return vminq_u32(vqsubq_u32(low_bit_counts(tokens), vdupq_n_u32(shift)),
                     vdupq_n_u32(FX_RANS_PIECE));
}

static inline uint32x4_t lowest_bits(uint32x4_t numbers, uint32x4_t widths)
{
    return vbicq_u32(numbers, left(vdupq_n_u32(UINT32_MAX), widths));
}

static inline unsigned widest_of(const uint32x4_t *row, size_t vectors)
{
    uint32x4_t greatest = row[0];
    for (size_t v = 1; v < vectors; v++)
        greatest = vmaxq_u32(greatest, row[v]);
    return fx_low_bit_count(vmaxvq_u32(greatest));
}

static inline uint32x4_t shed(uint32x4_t states, uint32x4_t highest, uint8_t **end)
{
    uint32x4_t full = vcgtq_u32(states, highest);
    unsigned lanes = lanes_where(full);
    uint8x8_t shuffle = vreinterpret_u8_u16(vld1_u16(fx_rans_shuffles.collect[lanes] + WIDTH));
    vst1_u8(*end - 8, vtbl1_u8(vreinterpret_u8_u16(vmovn_u32(states)), shuffle));
    *end -= 2 * (size_t)vaddvq_u32(vshrq_n_u32(full, 31));
    return vbslq_u32(full, vshrq_n_u32(states, 16), states);
}

static inline uint32x4_t put_piece(uint32x4_t states, uint32x4_t tokens, const int32_t *indices,
                                   unsigned shift, uint8_t **end)
{
    uint32x4_t widths = piece_widths(tokens, shift);
    uint32x4_t magnitudes = vreinterpretq_u32_s32(vabsq_s32(vld1q_s32(indices)));
    states = shed(states, right(vdupq_n_u32(INT32_MAX), widths), end);
    return vorrq_u32(left(states, widths),
                     lowest_bits(right(magnitudes, vdupq_n_u32(shift)), widths));
}

static inline uint32x4_t put_token(uint32x4_t states, uint32x4_t ranges, uint8_t **end)
{
    uint32x4_t start = vandq_u32(ranges, vdupq_n_u32(0xffff)), frequency = vshrq_n_u32(ranges, 16);
    uint32x4_t limit = vshlq_n_u32(frequency, 31 - FX_RANS_PRECISION);
    states = shed(states, vsubq_u32(limit, vdupq_n_u32(1)), end);

    uint32x4_t quotient =
        vcvtnq_u32_f32(vdivq_f32(vcvtq_f32_u32(states), vcvtq_f32_u32(frequency)));
    quotient = vaddq_u32(quotient, vcgtq_u32(vmulq_u32(quotient, frequency), states));
    return vmlaq_u32(vaddq_u32(states, start), quotient,
                     vsubq_u32(vdupq_n_u32(FX_RANS_SLOTS), frequency));
}

uint8_t *fx_rans_encode_neon(fx_rans *coder, const uint32_t *ranges, const uint8_t *contexts,
                             const uint8_t *tokens, const int32_t *indices, size_t count,
                             uint8_t *end)
{
    size_t vectors = coder->lanes / WIDTH, first = vectors ? count - count % coder->lanes : 0;
    end = fx_rans_encode_portable(coder, ranges, fx_contexts_from(contexts, first), tokens + first,
                                  indices ? indices + first : NULL, count - first, end);
    uint32x4_t states[MAX_VECTORS], row[MAX_VECTORS];
    memcpy(states, coder->states, sizeof states);
    while (first) {
        first -= vectors * WIDTH;
        for (size_t v = 0; v < vectors; v++)
            row[v] = load_bytes(tokens + first + v * WIDTH);
        unsigned widest = indices ? widest_of(row, vectors) : 0;
        for (unsigned piece = 2; piece--;)
            for (size_t v = widest > piece * FX_RANS_PIECE ? vectors : 0; v--;)
                states[v] = put_piece(states[v], row[v], indices + first + v * WIDTH,
                                      piece * FX_RANS_PIECE, &end);
        for (size_t v = vectors; v--;) {
            uint32x4_t tables = table_starts(contexts, first + v * WIDTH, FX_TOKEN_COUNT);
            states[v] = put_token(states[v], gather(ranges, vaddq_u32(tables, row[v])), &end);
        }
    }
    memcpy(coder->states, states, sizeof states);
    return end;
}

static inline uint32x4_t refill(uint32x4_t states, const uint8_t **next)
{
    uint32x4_t low = vcltq_u32(states, vdupq_n_u32(FX_RANS_LOWEST));
    uint8x8_t shuffle = vreinterpret_u8_u16(vld1_u16(fx_rans_shuffles.deal[lanes_where(low)]));
    uint32x4_t words = vmovl_u16(vreinterpret_u16_u8(vtbl1_u8(vld1_u8(*next), shuffle)));
    *next += 2 * (size_t)vaddvq_u32(vshrq_n_u32(low, 31));
    return vbslq_u32(low, vsliq_n_u32(words, states, 16), states);
}

static inline uint32x4_t take_token(uint32x4_t *states, const uint32_t *slots, uint32x4_t tables,
                                    const uint8_t **next)
{
    uint32x4_t last_slot = vdupq_n_u32(FX_RANS_SLOTS - 1);
    uint32x4_t slot = gather(slots, vaddq_u32(tables, vandq_u32(*states, last_slot)));
    uint32x4_t quotient = vshrq_n_u32(*states, FX_RANS_PRECISION);
    uint32x4_t rest = vaddq_u32(quotient, vandq_u32(vshrq_n_u32(slot, 8), last_slot));
    *states = refill(vmlaq_u32(rest, vshrq_n_u32(slot, 20), quotient), next);
    return vandq_u32(slot, vdupq_n_u32(0xff));
}

static inline void take_indices(uint32x4_t *states, const uint32x4_t *row, size_t vectors,
                                int32_t *indices, const uint8_t **next)
{
    uint32x4_t magnitudes[MAX_VECTORS];
    for (size_t v = 0; v < vectors; v++) {
        uint32x4_t class = vshrq_n_u32(row[v], 1);
        uint32x4_t top = vorrq_u32(vandq_u32(class, vdupq_n_u32(3)), vdupq_n_u32(4));
        magnitudes[v] = vmaxq_u32(left(vminq_u32(top, class), low_bit_counts(row[v])), class);
    }
    for (unsigned shift = 0, widest = widest_of(row, vectors); shift < widest;
         shift += FX_RANS_PIECE) {
        for (size_t v = 0; v < vectors; v++) {
            uint32x4_t widths = piece_widths(row[v], shift);
            magnitudes[v] =
                vorrq_u32(magnitudes[v], left(lowest_bits(states[v], widths), vdupq_n_u32(shift)));
            states[v] = refill(right(states[v], widths), next);
        }
    }
    for (size_t v = 0; v < vectors; v++) {
        uint32x4_t sign = vshlq_n_u32(row[v], 31), negative = vtstq_u32(sign, sign);
        uint32x4_t index = vsubq_u32(veorq_u32(magnitudes[v], negative), negative);
        vst1q_s32(indices + v * WIDTH, vreinterpretq_s32_u32(vorrq_u32(index, sign)));
    }
}

void fx_rans_decode_neon(fx_rans *coder, const uint32_t *slots, const uint8_t *contexts,
                         fx_cursor *words, uint8_t *tokens, int32_t *indices, size_t count)
{
    size_t lanes = coder->lanes, vectors = lanes / WIDTH, done = 0;
    const uint8_t *next = words->data, *end = next + words->left;
    uint32x4_t states[MAX_VECTORS], row[MAX_VECTORS];
    memcpy(states, coder->states, sizeof states);
    for (; vectors && done + lanes <= count && (size_t)(end - next) >= 2 * lanes * FX_RANS_STEPS;
         done += lanes) {
        for (size_t v = 0; v < vectors; v++)
            row[v] = take_token(&states[v], slots,
                                table_starts(contexts, done + v * WIDTH, FX_RANS_SLOTS), &next);
        if (!tokens)
            take_indices(states, row, vectors, indices + done, &next);
        for (size_t v = 0; tokens && v < vectors; v++)
            store_bytes(tokens + done + v * WIDTH, row[v]);
    }
    memcpy(coder->states, states, sizeof states);
    fx_take(words, (size_t)(next - words->data));
    fx_rans_decode_portable(coder, slots, fx_contexts_from(contexts, done), words,
                            tokens ? tokens + done : NULL, tokens ? NULL : indices + done,
                            count - done);
}

#endif
