/* rANS with eight lanes to a vector. A row's vectors are independent, which hides their latency. */
#include "core/base/error.h"
#include "core/kernels/avx2.h"

#ifdef __x86_64__

enum { WIDTH = 8, MAX_VECTORS = FX_RANS_MAX_LANES / WIDTH };

/* Given a constant number of vectors, these keep a row's states in registers. */
#define UNROLLED static inline __attribute__((always_inline))
#define EACH_VECTOR _Pragma("GCC unroll 4") for

AVX2 static inline unsigned lanes_where(__m256i truths)
{
    return (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(truths));
}

AVX2 static inline bool any_over(__m256i numbers, unsigned limit)
{
    return lanes_where(_mm256_cmpgt_epi32(numbers, splat(limit))) != 0;
}

AVX2 static inline __m256i has_low_bits(__m256i tokens)
{
    return _mm256_cmpgt_epi32(tokens, splat(2 * FX_EXACT_CLASSES - 1));
}

AVX2 static inline __m256i low_bit_counts(__m256i tokens)
{
    return _mm256_and_si256(has_low_bits(tokens),
                            _mm256_sub_epi32(_mm256_srli_epi32(tokens, 3), splat(2)));
}

AVX2 static inline __m256i piece_widths(__m256i tokens, unsigned shift)
{
    return _mm256_min_epi32(_mm256_subs_epu16(low_bit_counts(tokens), splat(shift)),
                            splat(FX_RANS_PIECE));
}

AVX2 static inline __m256i lowest_bits(__m256i numbers, __m256i widths)
{
    return _mm256_andnot_si256(_mm256_sllv_epi32(splat(UINT32_MAX), widths), numbers);
}

AVX2 static inline __m256i shed(__m256i states, __m256i highest, uint8_t **end)
{
    __m256i full = _mm256_cmpgt_epi32(states, highest);
    unsigned lanes = lanes_where(full);
    __m128i words = narrow(_mm256_and_si256(states, splat(0xffff)));
    store_half(*end - 16, _mm_shuffle_epi8(words, load_half(fx_rans_shuffles.collect[lanes])));
    *end -= 2 * (size_t)__builtin_popcount(lanes);
    return _mm256_srlv_epi32(states, _mm256_and_si256(full, splat(16)));
}

AVX2 static inline __m256i put_piece(__m256i states, __m256i tokens, __m256i indices,
                                     unsigned shift, uint8_t **end)
{
    __m256i widths = piece_widths(tokens, shift);
    __m256i piece = lowest_bits(_mm256_srli_epi32(_mm256_abs_epi32(indices), (int)shift), widths);
    states = shed(states, _mm256_srlv_epi32(splat(INT32_MAX), widths), end);
    return _mm256_or_si256(_mm256_sllv_epi32(states, widths), piece);
}

AVX2 static inline __m256i put_token(__m256i states, __m256i ranges, uint8_t **end)
{
    __m256i start = _mm256_and_si256(ranges, splat(0xffff)),
            frequency = _mm256_srli_epi32(ranges, 16);
    __m256i limit = _mm256_slli_epi32(frequency, 31 - FX_RANS_PRECISION);
    states = shed(states, _mm256_sub_epi32(limit, splat(1)), end);

    /* The quotient is under 2^19, so in floats it rounds to itself or to one more. Few lanes wait
     * on this chain, so it has no division, and finds the small remainder in 16 bits. */
    __m256 inverse = _mm256_div_ps(_mm256_set1_ps(1), _mm256_cvtepi32_ps(frequency));
    __m256i quotient = _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_cvtepi32_ps(states), inverse));
    __m256i raised =
        _mm256_sub_epi32(_mm256_slli_epi32(states, 16),
                         _mm256_slli_epi32(_mm256_mullo_epi16(quotient, frequency), 16));
    __m256i correction = _mm256_and_si256(_mm256_srai_epi32(raised, 31),
                                          _mm256_sub_epi32(frequency, splat(FX_RANS_SLOTS)));
    __m256i sum = _mm256_add_epi32(_mm256_slli_epi32(quotient, FX_RANS_PRECISION), start);
    return _mm256_add_epi32(_mm256_add_epi32(sum, _mm256_srai_epi32(raised, 16)), correction);
}

/* Loads and blends: on AMD's cores, much faster than the gather instruction. */
#define GATHER_PAIR(table, at, i) \
    _mm256_blend_epi32(splat((table)[(at)[i]]), splat((table)[(at)[(i) + 1]]), 0xaa)
#define GATHER(table, at)                                                               \
    _mm256_blend_epi32(                                                                 \
        _mm256_blend_epi32(GATHER_PAIR(table, at, 0), GATHER_PAIR(table, at, 2), 0xcc), \
        _mm256_blend_epi32(GATHER_PAIR(table, at, 4), GATHER_PAIR(table, at, 6), 0xcc), 0xf0)

/* Where `entries` are, in tables of 2^`table_bits` entries each. */
AVX2 static inline __m256i in_context(__m256i entries, const uint8_t *contexts, int table_bits)
{
    return _mm256_or_si256(entries, _mm256_slli_epi32(load_widened(contexts), table_bits));
}

AVX2 UNROLLED void put_row(__m256i *states, size_t vectors, const uint32_t *ranges,
                           const uint8_t *contexts, const uint8_t *tokens, const int32_t *indices,
                           uint8_t **end)
{
    __m256i greatest = _mm256_setzero_si256();
    EACH_VECTOR (size_t v = 0; v < vectors; v++)
        greatest = _mm256_max_epi32(greatest, load_widened(tokens + v * WIDTH));
    for (unsigned piece = indices ? 2 : 0; piece--;) {
        if (any_over(low_bit_counts(greatest), piece * FX_RANS_PIECE)) {
            EACH_VECTOR (size_t v = vectors; v--;)
                states[v] = put_piece(states[v], load_widened(tokens + v * WIDTH),
                                      load(indices + v * WIDTH), piece * FX_RANS_PIECE, end);
        }
    }
    if (contexts) {
        /* A table has 256 entries, so a token and its context are the two bytes of a place. */
        uint16_t places[FX_RANS_MAX_LANES];
        const volatile uint16_t *at = places; /* As in take_token. */
        EACH_VECTOR (size_t v = 0; v < vectors; v++)
            store_half(places + v * WIDTH, _mm_unpacklo_epi8(load_bytes(tokens + v * WIDTH),
                                                             load_bytes(contexts + v * WIDTH)));
        EACH_VECTOR (size_t v = vectors; v--;)
            states[v] = put_token(states[v], GATHER(ranges, at + v * WIDTH), end);
    } else {
        EACH_VECTOR (size_t v = vectors; v--;)
            states[v] = put_token(states[v], GATHER(ranges, tokens + v * WIDTH), end);
    }
}

AVX2 UNROLLED uint8_t *put_rows(fx_rans *coder, size_t vectors, const uint32_t *ranges,
                                const uint8_t *contexts, const uint8_t *tokens,
                                const int32_t *indices, size_t count, uint8_t *end)
{
    __m256i states[MAX_VECTORS];
    memcpy(states, coder->states, sizeof states);
    while (count) {
        count -= vectors * WIDTH;
        put_row(states, vectors, ranges, fx_contexts_from(contexts, count), tokens + count,
                indices ? indices + count : NULL, &end);
    }
    memcpy(coder->states, states, sizeof states);
    return end;
}

AVX2 uint8_t *fx_rans_encode_avx2(fx_rans *coder, const uint32_t *ranges, const uint8_t *contexts,
                                  const uint8_t *tokens, const int32_t *indices, size_t count,
                                  uint8_t *end)
{
    size_t vectors = coder->lanes / WIDTH, whole = vectors ? count - count % coder->lanes : 0;
    end = fx_rans_encode_portable(coder, ranges, fx_contexts_from(contexts, whole), tokens + whole,
                                  indices ? indices + whole : NULL, count - whole, end);
    if (vectors == MAX_VECTORS)
        return put_rows(coder, MAX_VECTORS, ranges, contexts, tokens, indices, whole, end);
    if (vectors == 1 && !contexts && !indices) /* The planes of small tensors. */
        return put_rows(coder, 1, ranges, NULL, tokens, NULL, whole, end);
    if (vectors == 1)
        return put_rows(coder, 1, ranges, contexts, tokens, indices, whole, end);
    return put_rows(coder, vectors, ranges, contexts, tokens, indices, whole, end);
}

AVX2 static inline __m256i refill(__m256i states, const uint8_t **next)
{
    __m256i low = _mm256_cmpgt_epi32(splat(FX_RANS_LOWEST), states);
    unsigned lanes = lanes_where(low);
    __m128i words = _mm_shuffle_epi8(load_half(*next), load_half(fx_rans_shuffles.deal[lanes]));
    *next += 2 * (size_t)__builtin_popcount(lanes);
    return _mm256_or_si256(_mm256_sllv_epi32(states, _mm256_and_si256(low, splat(16))),
                           _mm256_cvtepu16_epi32(words));
}

/* The states without the tokens of their slots, before they are refilled. */
AVX2 static inline __m256i without_tokens(__m256i states, __m256i slot)
{
    __m256i quotient = _mm256_srli_epi32(states, FX_RANS_PRECISION);
    __m256i offset = _mm256_and_si256(_mm256_srli_epi32(slot, 8), splat(FX_RANS_SLOTS - 1));
    return _mm256_add_epi32(_mm256_mullo_epi32(_mm256_srli_epi32(slot, 20), quotient),
                            _mm256_add_epi32(quotient, offset));
}

/* `at` is volatile so that it is read from memory, which is faster than taking a vector apart. */
AVX2 static inline __m256i take_token(__m256i *states, const uint32_t *slots,
                                      const volatile uint32_t *at, const uint8_t **next)
{
    __m256i slot = GATHER(slots, at);
    *states = refill(without_tokens(*states, slot), next);
    return _mm256_and_si256(slot, splat(0xff));
}

AVX2 UNROLLED void take_indices(__m256i *states, const __m256i *row, size_t vectors,
                                int32_t *indices, const uint8_t **next)
{
    __m256i magnitudes[MAX_VECTORS] = {0}, greatest = _mm256_setzero_si256();
    EACH_VECTOR (size_t v = 0; v < vectors; v++) {
        __m256i class = _mm256_srli_epi32(row[v], 1);
        __m256i top = _mm256_or_si256(_mm256_and_si256(class, splat(3)), splat(4));
        magnitudes[v] = _mm256_max_epi32(
            _mm256_sllv_epi32(_mm256_min_epi32(top, class), low_bit_counts(row[v])), class);
        greatest = _mm256_max_epi32(greatest, row[v]);
    }
    for (unsigned shift = 0; any_over(low_bit_counts(greatest), shift); shift += FX_RANS_PIECE) {
        EACH_VECTOR (size_t v = 0; v < vectors; v++) {
            __m256i widths = piece_widths(row[v], shift);
            __m256i piece = _mm256_slli_epi32(lowest_bits(states[v], widths), (int)shift);
            magnitudes[v] = _mm256_or_si256(magnitudes[v], piece);
            states[v] = refill(_mm256_srlv_epi32(states[v], widths), next);
        }
    }
    EACH_VECTOR (size_t v = 0; v < vectors; v++) {
        /* With the sign bit set over a magnitude of zero, this is FX_ESCAPE. */
        __m256i sign = _mm256_slli_epi32(row[v], 31);
        __m256i index = _mm256_sign_epi32(magnitudes[v], _mm256_or_si256(sign, splat(1)));
        store(indices + v * WIDTH, _mm256_or_si256(index, sign));
    }
}

/* Returns how many symbols it took: whole rows, while no load can pass the end of the words. */
AVX2 UNROLLED size_t take_rows(fx_rans *coder, size_t vectors, const uint32_t *slots,
                               const uint8_t *contexts, fx_cursor *words, uint8_t *tokens,
                               int32_t *indices, size_t count)
{
    size_t lanes = vectors * WIDTH, done = 0;
    const uint8_t *next = words->data, *end = next + words->left;
    __m256i states[MAX_VECTORS], row[MAX_VECTORS] = {0};
    memcpy(states, coder->states, sizeof states);
    for (; done + lanes <= count && (size_t)(end - next) >= 2 * lanes * FX_RANS_STEPS;
         done += lanes) {
        uint32_t at[FX_RANS_MAX_LANES];
        EACH_VECTOR (size_t v = 0; v < vectors; v++) {
            __m256i slot = _mm256_and_si256(states[v], splat(FX_RANS_SLOTS - 1));
            if (contexts)
                slot = in_context(slot, contexts + done + v * WIDTH, FX_RANS_PRECISION);
            store(at + v * WIDTH, slot);
        }
        EACH_VECTOR (size_t v = 0; v < vectors; v++)
            row[v] = take_token(&states[v], slots, at + v * WIDTH, &next);
        if (tokens) {
            EACH_VECTOR (size_t v = 0; v < vectors; v++)
                store_bytes(tokens + done + v * WIDTH, row[v]);
        } else {
            take_indices(states, row, vectors, indices + done, &next);
        }
    }
    memcpy(coder->states, states, sizeof states);
    fx_take(words, (size_t)(next - words->data));
    return done;
}

AVX2 static inline __m256i slots_of(__m256i states, const uint32_t *slots)
{
    uint32_t places[WIDTH];
    const volatile uint32_t *at = places; /* As in take_token. */
    store(places, _mm256_and_si256(states, splat(FX_RANS_SLOTS - 1)));
    return GATHER(slots, at);
}

/* Gives the first of eight numbers to the lanes that are `wanting`, in their order. */
AVX2 static inline __m256i deal(const uint32_t *numbers, __m256i wanting)
{
    __m256i bytes = _mm256_cvtepu16_epi32(load_half(fx_rans_shuffles.deal[lanes_where(wanting)]));
    return _mm256_permutevar8x32_epi32(load(numbers), _mm256_srli_epi32(bytes, 1));
}

/* The plane of a small tensor has one vector of lanes, and nothing to hide its latency behind. But
 * the slot of a refilled state is that of its new word, so those are looked up ahead, and the
 * others need not wait for the refill. Unpacking such tensors takes a tenth less time for it. */
AVX2 static size_t take_lone_rows(fx_rans *coder, const uint32_t *slots, fx_cursor *words,
                                  uint8_t *tokens, size_t count)
{
    enum { AHEAD = 256 };
    __m256i states = load(coder->states), slot = slots_of(states, slots);
    size_t done = 0;
    while (done + WIDTH <= count && words->left / 2 >= WIDTH) {
        uint32_t slots_ahead[AHEAD];
        size_t known = FX_MIN(words->left / 2, (size_t)AHEAD);
        const uint8_t *first = words->data, *next = first;
        for (size_t i = 0; i < known; i++)
            slots_ahead[i] = slots[fx_load(first + 2 * i, 2) % FX_RANS_SLOTS];
        for (size_t taken = 0; done + WIDTH <= count && taken + WIDTH <= known; done += WIDTH) {
            store_bytes(tokens + done, _mm256_and_si256(slot, splat(0xff)));
            states = without_tokens(states, slot);
            __m256i low = _mm256_cmpgt_epi32(splat(FX_RANS_LOWEST), states);
            slot = _mm256_blendv_epi8(slots_of(states, slots), deal(slots_ahead + taken, low), low);
            states = refill(states, &next);
            taken = (size_t)(next - first) / 2;
        }
        fx_take(words, (size_t)(next - first));
    }
    store(coder->states, states);
    return done;
}

AVX2 void fx_rans_decode_avx2(fx_rans *coder, const uint32_t *slots, const uint8_t *contexts,
                              fx_cursor *words, uint8_t *tokens, int32_t *indices, size_t count)
{
    size_t vectors = coder->lanes / WIDTH, done = 0;
    if (vectors == MAX_VECTORS)
        done = take_rows(coder, MAX_VECTORS, slots, contexts, words, tokens, indices, count);
    else if (vectors == 1 && !contexts && tokens)
        done = take_lone_rows(coder, slots, words, tokens, count);
    else if (vectors)
        done = take_rows(coder, vectors, slots, contexts, words, tokens, indices, count);
    fx_rans_decode_portable(coder, slots, fx_contexts_from(contexts, done), words,
                            tokens ? tokens + done : NULL, tokens ? NULL : indices + done,
                            count - done);
}

#endif
