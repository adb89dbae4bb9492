/* The kernels for AVX2 and F16C. Each leaves its last few values to the portable one. */
#include "core/kernels/avx2.h"

#ifdef __x86_64__

static const fx_kernels *const portable = &fx_kernels_portable;

/* Rotates left the top 16 bits of each value of 2 or 4 bytes. */
AVX2 static inline __m256i rotate_tops(__m256i values, size_t width, int by)
{
    __m256i rotated =
        _mm256_or_si256(_mm256_slli_epi16(values, by), _mm256_srli_epi16(values, 16 - by));
    return width == 2 ? rotated : _mm256_blend_epi16(values, rotated, 0xaa);
}

AVX2 static inline void split_pairs(uint8_t *planes, size_t stride, const uint8_t *values, int by)
{
    __m256i a = rotate_tops(load(values), 2, by), b = rotate_tops(load(values + 32), 2, by);
    __m256i low_byte = _mm256_set1_epi16(0xff);
    __m256i low = _mm256_packus_epi16(_mm256_and_si256(a, low_byte), _mm256_and_si256(b, low_byte));
    __m256i high = _mm256_packus_epi16(_mm256_srli_epi16(a, 8), _mm256_srli_epi16(b, 8));
    store(planes, _mm256_permute4x64_epi64(low, 0xd8));
    store(planes + stride, _mm256_permute4x64_epi64(high, 0xd8));
}

AVX2 static inline __m256i group_bytes(const uint8_t *values, int by)
{
    __m128i by_plane = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm256_shuffle_epi8(rotate_tops(load(values), 4, by),
                               _mm256_broadcastsi128_si256(by_plane));
}

AVX2 static inline void split_quads(uint8_t *planes, size_t stride, const uint8_t *values, int by)
{
    __m256i a = group_bytes(values, by), b = group_bytes(values + 32, by);
    __m256i c = group_bytes(values + 64, by), d = group_bytes(values + 96, by);
    __m256i ab01 = _mm256_unpacklo_epi32(a, b), ab23 = _mm256_unpackhi_epi32(a, b);
    __m256i cd01 = _mm256_unpacklo_epi32(c, d), cd23 = _mm256_unpackhi_epi32(c, d);
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    store(planes, _mm256_permutevar8x32_epi32(_mm256_unpacklo_epi64(ab01, cd01), order));
    store(planes + stride, _mm256_permutevar8x32_epi32(_mm256_unpackhi_epi64(ab01, cd01), order));
    store(planes + 2 * stride,
          _mm256_permutevar8x32_epi32(_mm256_unpacklo_epi64(ab23, cd23), order));
    store(planes + 3 * stride,
          _mm256_permutevar8x32_epi32(_mm256_unpackhi_epi64(ab23, cd23), order));
}

AVX2 static void split_planes(uint8_t *planes, size_t stride, const uint8_t *values, size_t count,
                              size_t width, bool rotate)
{
    size_t i = 0;
    for (; width == 2 && i + 32 <= count; i += 32)
        split_pairs(planes + i, stride, values + 2 * i, rotate);
    for (; width == 4 && i + 32 <= count; i += 32)
        split_quads(planes + i, stride, values + 4 * i, rotate);
    portable->split_planes(planes + i, stride, values + width * i, count - i, width, rotate);
}

AVX2 static inline void join_pairs(uint8_t *values, __m256i low, __m256i high, int by)
{
    __m256i a = _mm256_unpacklo_epi8(low, high), b = _mm256_unpackhi_epi8(low, high);
    store(values, rotate_tops(_mm256_permute2x128_si256(a, b, 0x20), 2, by));
    store(values + 32, rotate_tops(_mm256_permute2x128_si256(a, b, 0x31), 2, by));
}

/* Unpacking works within each half of a vector, so the second halves lie 16 values on. */
AVX2 static inline void join_halves(uint8_t *values, __m256i low, __m256i top, int by)
{
    top = rotate_tops(top, 2, by);
    __m256i a = _mm256_unpacklo_epi16(low, top), b = _mm256_unpackhi_epi16(low, top);
    store(values, _mm256_permute2x128_si256(a, b, 0x20));
    store(values + 64, _mm256_permute2x128_si256(a, b, 0x31));
}

AVX2 static void join_planes(uint8_t *values, const uint8_t *const *planes, size_t count,
                             size_t width, bool rotate)
{
    size_t i = 0;
    int by = rotate ? 15 : 0;
    for (; width == 2 && i + 32 <= count; i += 32)
        join_pairs(values + 2 * i, load(planes[0] + i), load(planes[1] + i), by);
    for (; width == 4 && i + 32 <= count; i += 32) {
        __m256i a = load(planes[0] + i), b = load(planes[1] + i);
        __m256i c = load(planes[2] + i), d = load(planes[3] + i);
        join_halves(values + 4 * i, _mm256_unpacklo_epi8(a, b), _mm256_unpacklo_epi8(c, d), by);
        join_halves(values + 4 * i + 32, _mm256_unpackhi_epi8(a, b), _mm256_unpackhi_epi8(c, d),
                    by);
    }
    fx_join_remaining_planes(values, planes, i, count, width, rotate);
}

AVX2 static inline __m256 dither_at(uint32_t key, size_t position)
{
    __m256i steps =
        _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), splat(FX_MIX_STRIDE));
    __m256i x = _mm256_add_epi32(splat(key + (uint32_t)position * FX_MIX_STRIDE), steps);
    x = _mm256_mullo_epi32(_mm256_xor_si256(x, _mm256_srli_epi32(x, 16)), splat(FX_MIX_FIRST));
    x = _mm256_mullo_epi32(_mm256_xor_si256(x, _mm256_srli_epi32(x, 13)), splat(FX_MIX_SECOND));
    x = _mm256_srli_epi32(_mm256_xor_si256(x, _mm256_srli_epi32(x, 16)), 8);
    return _mm256_sub_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(x), _mm256_set1_ps(0x1p-24F)),
                         _mm256_set1_ps(0.5F));
}

AVX2 static inline __m256i indices_of(const fx_grid *g, float inverse, const float *values,
                                      size_t position)
{
    __m256 value = _mm256_loadu_ps(values), scaled = _mm256_mul_ps(value, _mm256_set1_ps(inverse));
    __m256 sign = _mm256_and_ps(value, _mm256_set1_ps(-0.0F));
    scaled = _mm256_sub_ps(scaled, _mm256_or_ps(sign, _mm256_set1_ps(g->dead_zone)));
    if (g->dithered)
        scaled = _mm256_add_ps(scaled, dither_at(g->dither_key, position));
    __m256i index = _mm256_sub_epi32(_mm256_cvtps_epi32(scaled), _mm256_set1_epi32(g->centre));
    __m256 escapes =
        _mm256_cmp_ps(_mm256_xor_ps(sign, value), _mm256_set1_ps(g->limit), _CMP_NLE_UQ);
    return _mm256_castps_si256(_mm256_blendv_ps(
        _mm256_castsi256_ps(index), _mm256_castsi256_ps(_mm256_set1_epi32(FX_ESCAPE)), escapes));
}

/* The exponent and top two mantissa bits of a magnitude. For FX_ESCAPE they are negative. */
AVX2 static inline __m256i scales_of(__m256i indices)
{
    return _mm256_srai_epi32(_mm256_castps_si256(_mm256_cvtepi32_ps(_mm256_abs_epi32(indices))),
                             21);
}

/* Works on sixteen at once, in 16 bits each. Narrowing saturates, which keeps every sign and every
 * magnitude that is a class of its own. */
AVX2 static inline __m128i tokens_of(__m256i low, __m256i high)
{
    __m256i indices = _mm256_packs_epi32(low, high);
    __m256i scales = _mm256_packs_epi32(scales_of(low), scales_of(high));
    __m256i class = _mm256_max_epi16(_mm256_sub_epi16(scales, _mm256_set1_epi16(FX_CLASS_BIAS)),
                                     _mm256_set1_epi16(FX_EXACT_CLASSES));
    class = _mm256_andnot_si256(_mm256_srai_epi16(scales, 15),
                                _mm256_min_epu16(_mm256_abs_epi16(indices), class));
    __m256i tokens =
        _mm256_or_si256(_mm256_add_epi16(class, class), _mm256_srli_epi16(indices, 15));
    return _mm256_castsi256_si128(_mm256_permutevar8x32_epi32(
        _mm256_packus_epi16(tokens, tokens), _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0)));
}

AVX2 static void quantize(const fx_grid *grid, const float *values, size_t first, size_t count,
                          int32_t *indices, uint8_t *tokens)
{
    const fx_grid g = *grid;
    float inverse = 1 / g.step;
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        __m256i low = indices_of(&g, inverse, values + i, first + i);
        __m256i high = indices_of(&g, inverse, values + i + 8, first + i + 8);
        store(indices + i, low);
        store(indices + i + 8, high);
        store_half(tokens + i, tokens_of(low, high));
    }
    portable->quantize(grid, values + i, first + i, count - i, indices + i, tokens + i);
}

AVX2 static void dequantize(const fx_grid *grid, const int32_t *indices, size_t first, size_t count,
                            float *values)
{
    const fx_grid g = *grid;
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i whole = _mm256_add_epi32(load(indices + i), _mm256_set1_epi32(g.centre));
        __m256i sign = _mm256_sign_epi32(splat(1), whole);
        __m256 pull = _mm256_blendv_ps(_mm256_set1_ps(g.pulls[1]), _mm256_set1_ps(g.pulls[0]),
                                       _mm256_castsi256_ps(_mm256_cmpeq_epi32(whole, sign)));
        __m256 level =
            _mm256_sub_ps(_mm256_cvtepi32_ps(whole), _mm256_mul_ps(_mm256_cvtepi32_ps(sign), pull));
        if (g.dithered)
            level = _mm256_sub_ps(level, dither_at(g.dither_key, first + i));
        _mm256_storeu_ps(values + i, _mm256_mul_ps(level, _mm256_set1_ps(g.step)));
    }
    portable->dequantize(grid, indices + i, first + i, count - i, values + i);
}

AVX2 static inline __m256i raise_peaks(__m256i peaks, __m256 values)
{
    return _mm256_max_epu32(peaks, _mm256_and_si256(_mm256_castps_si256(values), splat(INT32_MAX)));
}

AVX2 static inline uint32_t highest_of(__m256i peaks)
{
    float lanes[8];
    store(lanes, peaks);
    return portable->peak(lanes, 8);
}

AVX2 static uint32_t peak(const float *values, size_t count)
{
    __m256i peaks = splat(0);
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        peaks = raise_peaks(peaks, _mm256_loadu_ps(values + i));
    return fx_higher_peak(highest_of(peaks), portable->peak(values + i, count - i));
}

AVX2 static uint32_t subtract(float *changes, const float *values, const float *base, size_t count)
{
    __m256i peaks = splat(0);
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 value = _mm256_loadu_ps(values + i), old = _mm256_loadu_ps(base + i);
        peaks = raise_peaks(raise_peaks(peaks, value), old);
        _mm256_storeu_ps(changes + i, _mm256_sub_ps(value, old));
    }
    return fx_higher_peak(highest_of(peaks),
                          portable->subtract(changes + i, values + i, base + i, count - i));
}

AVX2 static void add_changes(float *sums, const float *base, const float *changes, float largest,
                             size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 old = _mm256_loadu_ps(base + i), change = _mm256_loadu_ps(changes + i);
        __m256 sum = _mm256_add_ps(old, change),
               size = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), sum);
        __m256 moves = _mm256_and_ps(_mm256_cmp_ps(change, _mm256_setzero_ps(), _CMP_NEQ_UQ),
                                     _mm256_cmp_ps(size, _mm256_set1_ps(largest), _CMP_LE_OQ));
        _mm256_storeu_ps(sums + i, _mm256_blendv_ps(old, sum, moves));
    }
    portable->add_changes(sums + i, base + i, changes + i, largest, count - i);
}

AVX2 static void f16_to_f32(float *to, const uint16_t *from, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(load_half(from + i)));
    portable->f16_to_f32(to + i, from + i, count - i);
}

AVX2 static void f32_to_f16(uint16_t *to, const float *from, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        store_half(to + i, _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    portable->f32_to_f16(to + i, from + i, count - i);
}

AVX2 static void bf16_to_f32(float *to, const uint16_t *from, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        store(to + i, _mm256_slli_epi32(_mm256_cvtepu16_epi32(load_half(from + i)), 16));
    portable->bf16_to_f32(to + i, from + i, count - i);
}

AVX2 static void f32_to_bf16(uint16_t *to, const float *from, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 value = _mm256_loadu_ps(from + i);
        __m256i bits = _mm256_castps_si256(value);
        __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), splat(1));
        __m256i rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, splat(0x7fff)));
        __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(value, value, _CMP_UNORD_Q));
        bits = _mm256_blendv_epi8(rounded, _mm256_or_si256(bits, splat(FX_F32_QUIET)), is_nan);
        store_half(to + i, narrow(_mm256_srli_epi32(bits, 16)));
    }
    portable->f32_to_bf16(to + i, from + i, count - i);
}

AVX2 static void f32_to_f64(double *to, const float *from, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        _mm256_storeu_pd(to + i, _mm256_cvtps_pd(_mm_loadu_ps(from + i)));
    portable->f32_to_f64(to + i, from + i, count - i);
}

AVX2 static void f64_to_f32(float *to, const double *from, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        _mm_storeu_ps(to + i, _mm256_cvtpd_ps(_mm256_loadu_pd(from + i)));
    portable->f64_to_f32(to + i, from + i, count - i);
}

/* The levels of distance 1, 2 and 4: each lane adds its partner, or is taken from it. */
AVX2 static inline __m256 hadamard_of_eight(__m256 x)
{
    __m256 y = _mm256_permute_ps(x, 0xb1);
    x = _mm256_blend_ps(_mm256_add_ps(x, y), _mm256_sub_ps(y, x), 0xaa);
    y = _mm256_permute_ps(x, 0x4e);
    x = _mm256_blend_ps(_mm256_add_ps(x, y), _mm256_sub_ps(y, x), 0xcc);
    y = _mm256_permute2f128_ps(x, x, 1);
    return _mm256_blend_ps(_mm256_add_ps(x, y), _mm256_sub_ps(y, x), 0xf0);
}

AVX2 static inline void butterfly(float *low, float *high, __m256 a, __m256 b)
{
    _mm256_storeu_ps(low, _mm256_add_ps(a, b));
    _mm256_storeu_ps(high, _mm256_sub_ps(a, b));
}

/* By quarters: two levels for each pass over the memory. */
AVX2 static void hadamard(float *values, size_t count)
{
    if (count == 8) {
        _mm256_storeu_ps(values, hadamard_of_eight(_mm256_loadu_ps(values)));
        return;
    }
    if (count == 16) {
        butterfly(values, values + 8, hadamard_of_eight(_mm256_loadu_ps(values)),
                  hadamard_of_eight(_mm256_loadu_ps(values + 8)));
        return;
    }
    size_t quarter = count / 4;
    for (size_t i = 0; i < count; i += quarter)
        hadamard(values + i, quarter);
    for (float *at = values; at < values + quarter; at += 8) {
        __m256 a = _mm256_loadu_ps(at), b = _mm256_loadu_ps(at + quarter);
        __m256 c = _mm256_loadu_ps(at + 2 * quarter), d = _mm256_loadu_ps(at + 3 * quarter);
        butterfly(at, at + 2 * quarter, _mm256_add_ps(a, b), _mm256_add_ps(c, d));
        butterfly(at + quarter, at + 3 * quarter, _mm256_sub_ps(a, b), _mm256_sub_ps(c, d));
    }
}

AVX2 static void scale_with_signs(float *values, const uint32_t *words, unsigned bit, float factor,
                                  size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 signs = _mm256_castsi256_ps(_mm256_slli_epi32(load(words + i), (int)(31 - bit)));
        __m256 factors = _mm256_blendv_ps(_mm256_set1_ps(-factor), _mm256_set1_ps(factor), signs);
        _mm256_storeu_ps(values + i, _mm256_mul_ps(_mm256_loadu_ps(values + i), factors));
    }
    portable->scale_with_signs(values + i, words + i, bit, factor, count - i);
}

AVX2 static inline fx_lanes lanes_of(__m256d vector)
{
    fx_lanes lanes;
    _mm256_storeu_pd(lanes.of, vector);
    return lanes;
}

AVX2 static inline __m256d add_product(__m256d sum, __m256d a, __m256d b)
{
    return _mm256_add_pd(sum, _mm256_mul_pd(a, b));
}

AVX2 static inline __m256d add_truths(__m256d count, __m256d truths)
{
    return _mm256_add_pd(count, _mm256_and_pd(truths, _mm256_set1_pd(1)));
}

AVX2 static fx_pair_sums compare(const double *a, const double *b, size_t count)
{
    __m256d aa = _mm256_setzero_pd(), bb = aa, ab = aa, squares = aa, max_error = aa, unequal = aa;
    for (size_t i = 0; i < count; i += FX_LANES) {
        __m256d x = _mm256_loadu_pd(a + i), y = _mm256_loadu_pd(b + i);
        __m256d error = _mm256_andnot_pd(_mm256_set1_pd(-0.0), _mm256_sub_pd(x, y));
        aa = add_product(aa, x, x);
        bb = add_product(bb, y, y);
        ab = add_product(ab, x, y);
        squares = add_product(squares, error, error);
        max_error = _mm256_max_pd(error, max_error);
        unequal = add_truths(unequal, _mm256_cmp_pd(x, y, _CMP_NEQ_UQ));
    }
    return (fx_pair_sums){
        fx_lanes_sum(lanes_of(aa)),        fx_lanes_sum(lanes_of(bb)),
        fx_lanes_sum(lanes_of(ab)),        fx_lanes_sum(lanes_of(squares)),
        fx_lanes_max(lanes_of(max_error)), (uint64_t)fx_lanes_sum(lanes_of(unequal))};
}

AVX2 static fx_moments moments(const double *values, double centre, size_t count)
{
    __m256d zero = _mm256_setzero_pd(), sum = zero, squares = zero, zeros = zero;
    __m256d min = _mm256_set1_pd(INFINITY), max = _mm256_set1_pd(-INFINITY);
    for (size_t i = 0; i < count; i += FX_LANES) {
        __m256d value = _mm256_loadu_pd(values + i);
        __m256d distance = _mm256_sub_pd(value, _mm256_set1_pd(centre));
        sum = _mm256_add_pd(sum, distance);
        squares = add_product(squares, distance, distance);
        min = _mm256_min_pd(value, min);
        max = _mm256_max_pd(value, max);
        zeros = add_truths(zeros, _mm256_cmp_pd(value, zero, _CMP_EQ_OQ));
    }
    return (fx_moments){fx_lanes_sum(lanes_of(sum)), fx_lanes_sum(lanes_of(squares)),
                        fx_lanes_min(lanes_of(min)), fx_lanes_max(lanes_of(max)),
                        (uint64_t)fx_lanes_sum(lanes_of(zeros))};
}

AVX2 static bool all_finite(const double *values, size_t count)
{
    __m256d found = _mm256_setzero_pd();
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        __m256d size = _mm256_andnot_pd(_mm256_set1_pd(-0.0), _mm256_loadu_pd(values + i));
        found = _mm256_or_pd(found, _mm256_cmp_pd(size, _mm256_set1_pd(INFINITY), _CMP_NLT_UQ));
    }
    return !_mm256_movemask_pd(found) && portable->all_finite(values + i, count - i);
}

AVX2 static void add_scaled(double *sums, const double *values, double weight, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        _mm256_storeu_pd(sums + i,
                         add_product(_mm256_loadu_pd(sums + i), _mm256_loadu_pd(values + i),
                                     _mm256_set1_pd(weight)));
    portable->add_scaled(sums + i, values + i, weight, count - i);
}

AVX2 static void order(double *low, double *high, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        __m256d a = _mm256_loadu_pd(low + i), b = _mm256_loadu_pd(high + i);
        _mm256_storeu_pd(low + i, _mm256_min_pd(b, a));
        _mm256_storeu_pd(high + i, _mm256_max_pd(a, b));
    }
    if (i < count)
        portable->order(low + i, high + i, count - i);
}

#define TRELLIS_WIDTH 8
#define TRELLIS_TARGET AVX2
#define least(a, b) ((ints)_mm256_min_epi32((__m256i)(a), (__m256i)(b)))
#define gather(table, at) ((ints)_mm256_i32gather_epi32((const int *)(table), (__m256i)(at), 4))
#define load_octets(from) ((ints)load_widened(from))
#define store_octets(to, numbers) store_bytes(to, (__m256i)(numbers))
#define fuse_floats(a, b, sum) _mm256_fmadd_ps(_mm256_set1_ps(a), b, sum)
#define fuse_doubles(a, b, sum) _mm256_fmadd_pd(_mm256_set1_pd(a), b, sum)
#include "core/kernels/float8.h"
#include "core/kernels/lines.h"
#include "core/kernels/tile.h"
#include "core/kernels/trellis.h"

const fx_kernels fx_kernels_avx2 = FX_KERNEL_TABLE(avx2);

#endif
