/* The kernels for 64-bit Arm. Each leaves its last few values to the portable one. */
#include "core/kernels/neon.h"

#ifdef __aarch64__

static const fx_kernels *const portable = &fx_kernels_portable;

/* `top` is the last two planes, each pair of whose bytes is one 16-bit number. */
static inline void rotate_left(uint8x16_t top[static 2])
{
    uint8x16_t low = top[0], high = top[1];
    top[0] = vsriq_n_u8(vshlq_n_u8(low, 1), high, 7);
    top[1] = vsriq_n_u8(vshlq_n_u8(high, 1), low, 7);
}

static inline void rotate_right(uint8x16_t top[static 2])
{
    uint8x16_t low = top[0], high = top[1];
    top[0] = vsriq_n_u8(vshlq_n_u8(high, 7), low, 1);
    top[1] = vsriq_n_u8(vshlq_n_u8(low, 7), high, 1);
}

static void split_planes(uint8_t *planes, size_t stride, const uint8_t *values, size_t count,
                         size_t width, bool rotate)
{
    size_t i = 0;
    for (; width == 2 && i + 16 <= count; i += 16) {
        uint8x16x2_t bytes = vld2q_u8(values + 2 * i);
        if (rotate)
            rotate_left(bytes.val);
        vst1q_u8(planes + i, bytes.val[0]);
        vst1q_u8(planes + stride + i, bytes.val[1]);
    }
    for (; width == 4 && i + 16 <= count; i += 16) {
        uint8x16x4_t bytes = vld4q_u8(values + 4 * i);
        if (rotate)
            rotate_left(bytes.val + 2);
        vst1q_u8(planes + i, bytes.val[0]);
        vst1q_u8(planes + stride + i, bytes.val[1]);
        vst1q_u8(planes + 2 * stride + i, bytes.val[2]);
        vst1q_u8(planes + 3 * stride + i, bytes.val[3]);
    }
    portable->split_planes(planes + i, stride, values + width * i, count - i, width, rotate);
}

static void join_planes(uint8_t *values, const uint8_t *const *planes, size_t count, size_t width,
                        bool rotate)
{
    size_t i = 0;
    for (; width == 2 && i + 16 <= count; i += 16) {
        uint8x16x2_t bytes = {{vld1q_u8(planes[0] + i), vld1q_u8(planes[1] + i)}};
        if (rotate)
            rotate_right(bytes.val);
        vst2q_u8(values + 2 * i, bytes);
    }
    for (; width == 4 && i + 16 <= count; i += 16) {
        uint8x16x4_t bytes = {{vld1q_u8(planes[0] + i), vld1q_u8(planes[1] + i),
                               vld1q_u8(planes[2] + i), vld1q_u8(planes[3] + i)}};
        if (rotate)
            rotate_right(bytes.val + 2);
        vst4q_u8(values + 4 * i, bytes);
    }
    fx_join_remaining_planes(values, planes, i, count, width, rotate);
}

static inline float32x4_t dither_at(uint32_t key, size_t position)
{
    static const uint32_t steps[] = {0, FX_MIX_STRIDE, 2 * FX_MIX_STRIDE, 3 * FX_MIX_STRIDE};
    uint32x4_t x =
        vaddq_u32(vdupq_n_u32(key + (uint32_t)position * FX_MIX_STRIDE), vld1q_u32(steps));
    x = vmulq_n_u32(veorq_u32(x, vshrq_n_u32(x, 16)), FX_MIX_FIRST);
    x = vmulq_n_u32(veorq_u32(x, vshrq_n_u32(x, 13)), FX_MIX_SECOND);
    x = vshrq_n_u32(veorq_u32(x, vshrq_n_u32(x, 16)), 8);
    return vsubq_f32(vcvtq_n_f32_u32(x, 24), vdupq_n_f32(0.5F));
}

static inline uint32x4_t tokens_of(int32x4_t indices)
{
    int32x4_t magnitude = vabsq_s32(indices),
              bits = vreinterpretq_s32_f32(vcvtq_f32_s32(magnitude));
    int32x4_t class = vsubq_s32(vshrq_n_s32(bits, 21), vdupq_n_s32(FX_CLASS_BIAS));
    class = vminq_s32(magnitude, vmaxq_s32(class, vdupq_n_s32(FX_EXACT_CLASSES)));
    return vsraq_n_u32(vreinterpretq_u32_s32(vshlq_n_s32(class, 1)), vreinterpretq_u32_s32(indices),
                       31);
}

static void quantize(const fx_grid *grid, const float *values, size_t first, size_t count,
                     int32_t *indices, uint8_t *tokens)
{
    const fx_grid g = *grid;
    float inverse = 1 / g.step;
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        float32x4_t value = vld1q_f32(values + i), scaled = vmulq_n_f32(value, inverse);
        scaled =
            vsubq_f32(scaled, vbslq_f32(vdupq_n_u32(1U << 31), value, vdupq_n_f32(g.dead_zone)));
        if (g.dithered)
            scaled = vaddq_f32(scaled, dither_at(g.dither_key, first + i));
        uint32x4_t fits = vcleq_f32(vabsq_f32(value), vdupq_n_f32(g.limit));
        /* An escape is zeroed first, so that the subtraction cannot overflow. */
        int32x4_t level = vandq_s32(vcvtnq_s32_f32(scaled), vreinterpretq_s32_u32(fits));
        int32x4_t index = vsubq_s32(level, vdupq_n_s32(g.centre));
        vst1q_s32(indices + i, vbslq_s32(fits, index, vdupq_n_s32(FX_ESCAPE)));
        store_bytes(tokens + i, vbslq_u32(fits, tokens_of(index), vdupq_n_u32(FX_TOKEN_ESCAPE)));
    }
    portable->quantize(grid, values + i, first + i, count - i, indices + i, tokens + i);
}

static void dequantize(const fx_grid *grid, const int32_t *indices, size_t first, size_t count,
                       float *values)
{
    const fx_grid g = *grid;
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        uint32x4_t sum = vaddq_u32(vreinterpretq_u32_s32(vld1q_s32(indices + i)),
                                   vdupq_n_u32((uint32_t)g.centre));
        int32x4_t whole = vreinterpretq_s32_u32(sum);
        int32x4_t sign = vmaxq_s32(vminq_s32(whole, vdupq_n_s32(1)), vdupq_n_s32(-1));
        float32x4_t pull =
            vbslq_f32(vceqq_s32(whole, sign), vdupq_n_f32(g.pulls[0]), vdupq_n_f32(g.pulls[1]));
        float32x4_t level = vsubq_f32(vcvtq_f32_s32(whole), vmulq_f32(vcvtq_f32_s32(sign), pull));
        if (g.dithered)
            level = vsubq_f32(level, dither_at(g.dither_key, first + i));
        vst1q_f32(values + i, vmulq_n_f32(level, g.step));
    }
    portable->dequantize(grid, indices + i, first + i, count - i, values + i);
}

static inline uint32x4_t raise_peaks(uint32x4_t peaks, float32x4_t values)
{
    return vmaxq_u32(peaks, vandq_u32(vreinterpretq_u32_f32(values), vdupq_n_u32(INT32_MAX)));
}

static uint32_t peak(const float *values, size_t count)
{
    uint32x4_t peaks = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        peaks = raise_peaks(peaks, vld1q_f32(values + i));
    return fx_higher_peak(vmaxvq_u32(peaks), portable->peak(values + i, count - i));
}

static uint32_t subtract(float *changes, const float *values, const float *base, size_t count)
{
    uint32x4_t peaks = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        float32x4_t value = vld1q_f32(values + i), old = vld1q_f32(base + i);
        peaks = raise_peaks(raise_peaks(peaks, value), old);
        vst1q_f32(changes + i, vsubq_f32(value, old));
    }
    return fx_higher_peak(vmaxvq_u32(peaks),
                          portable->subtract(changes + i, values + i, base + i, count - i));
}

static void add_changes(float *sums, const float *base, const float *changes, float largest,
                        size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        float32x4_t old = vld1q_f32(base + i), change = vld1q_f32(changes + i);
        float32x4_t sum = vaddq_f32(old, change);
        uint32x4_t moves = vbicq_u32(vcaleq_f32(sum, vdupq_n_f32(largest)), vceqzq_f32(change));
        vst1q_f32(sums + i, vbslq_f32(moves, sum, old));
    }
    portable->add_changes(sums + i, base + i, changes + i, largest, count - i);
}

static void f16_to_f32(float *to, const uint16_t *from, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        vst1q_f32(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from + i))));
    portable->f16_to_f32(to + i, from + i, count - i);
}

static void f32_to_f16(uint16_t *to, const float *from, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        vst1_u16(to + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from + i))));
    portable->f32_to_f16(to + i, from + i, count - i);
}

static void bf16_to_f32(float *to, const uint16_t *from, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        vst1q_f32(to + i, vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from + i), 16)));
    portable->bf16_to_f32(to + i, from + i, count - i);
}

static void f32_to_bf16(uint16_t *to, const float *from, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        float32x4_t value = vld1q_f32(from + i);
        uint32x4_t bits = vreinterpretq_u32_f32(value);
        uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
        uint32x4_t rounded = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7fff)));
        bits =
            vbslq_u32(vceqq_f32(value, value), rounded, vorrq_u32(bits, vdupq_n_u32(FX_F32_QUIET)));
        vst1_u16(to + i, vshrn_n_u32(bits, 16));
    }
    portable->f32_to_bf16(to + i, from + i, count - i);
}

static void f32_to_f64(double *to, const float *from, size_t count)
{
    size_t i = 0;
    for (; i + 2 <= count; i += 2)
        vst1q_f64(to + i, vcvt_f64_f32(vld1_f32(from + i)));
    portable->f32_to_f64(to + i, from + i, count - i);
}

static void f64_to_f32(float *to, const double *from, size_t count)
{
    size_t i = 0;
    for (; i + 2 <= count; i += 2)
        vst1_f32(to + i, vcvt_f32_f64(vld1q_f64(from + i)));
    portable->f64_to_f32(to + i, from + i, count - i);
}

/* The levels of distance 1 and 2. */
static inline float32x4_t hadamard_of_four(float32x4_t x)
{
    float32x4_t y = vrev64q_f32(x);
    x = vtrn1q_f32(vaddq_f32(x, y), vsubq_f32(x, y));
    float32x2_t low = vget_low_f32(x), high = vget_high_f32(x);
    return vcombine_f32(vadd_f32(low, high), vsub_f32(low, high));
}

static inline void butterfly(float *low, float *high, float32x4_t a, float32x4_t b)
{
    vst1q_f32(low, vaddq_f32(a, b));
    vst1q_f32(high, vsubq_f32(a, b));
}

static void hadamard(float *values, size_t count)
{
    size_t half = count / 2;
    if (count == 8) {
        butterfly(values, values + half, hadamard_of_four(vld1q_f32(values)),
                  hadamard_of_four(vld1q_f32(values + half)));
        return;
    }
    hadamard(values, half);
    hadamard(values + half, half);
    for (float *at = values; at < values + half; at += 4)
        butterfly(at, at + half, vld1q_f32(at), vld1q_f32(at + half));
}

static void scale_with_signs(float *values, const uint32_t *words, unsigned bit, float factor,
                             size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        uint32x4_t set = vtstq_u32(vld1q_u32(words + i), vdupq_n_u32(1U << bit));
        float32x4_t factors = vbslq_f32(set, vdupq_n_f32(factor), vdupq_n_f32(-factor));
        vst1q_f32(values + i, vmulq_f32(vld1q_f32(values + i), factors));
    }
    portable->scale_with_signs(values + i, words + i, bit, factor, count - i);
}

/* A vector holds two of the four lanes, so the sums below come in halves. */
static inline fx_lanes lanes_of(const float64x2_t halves[static 2])
{
    fx_lanes lanes;
    vst1q_f64(lanes.of, halves[0]);
    vst1q_f64(lanes.of + 2, halves[1]);
    return lanes;
}

static inline float64x2_t add_product(float64x2_t sum, float64x2_t a, float64x2_t b)
{
    return vaddq_f64(sum, vmulq_f64(a, b));
}

static fx_pair_sums compare(const double *a, const double *b, size_t count)
{
    float64x2_t aa[2] = {0}, bb[2] = {0}, ab[2] = {0}, squares[2] = {0}, max_error[2] = {0};
    uint64x2_t equal = {0};
    for (size_t i = 0; i < count; i += FX_LANES) {
        for (size_t h = 0; h < 2; h++) {
            float64x2_t x = vld1q_f64(a + i + 2 * h), y = vld1q_f64(b + i + 2 * h);
            float64x2_t error = vabdq_f64(x, y);
            aa[h] = add_product(aa[h], x, x);
            bb[h] = add_product(bb[h], y, y);
            ab[h] = add_product(ab[h], x, y);
            squares[h] = add_product(squares[h], error, error);
            max_error[h] = vmaxnmq_f64(error, max_error[h]);
            equal = vsubq_u64(equal, vceqq_f64(x, y));
        }
    }
    return (fx_pair_sums){fx_lanes_sum(lanes_of(aa)),        fx_lanes_sum(lanes_of(bb)),
                          fx_lanes_sum(lanes_of(ab)),        fx_lanes_sum(lanes_of(squares)),
                          fx_lanes_max(lanes_of(max_error)), count - vaddvq_u64(equal)};
}

static fx_moments moments(const double *values, double centre, size_t count)
{
    float64x2_t sum[2] = {0}, squares[2] = {0};
    float64x2_t min[2] = {vdupq_n_f64(INFINITY), vdupq_n_f64(INFINITY)};
    float64x2_t max[2] = {vdupq_n_f64(-INFINITY), vdupq_n_f64(-INFINITY)};
    uint64x2_t zeros = {0};
    for (size_t i = 0; i < count; i += FX_LANES) {
        for (size_t h = 0; h < 2; h++) {
            float64x2_t value = vld1q_f64(values + i + 2 * h);
            float64x2_t distance = vsubq_f64(value, vdupq_n_f64(centre));
            sum[h] = vaddq_f64(sum[h], distance);
            squares[h] = add_product(squares[h], distance, distance);
            min[h] = vminq_f64(value, min[h]);
            max[h] = vmaxq_f64(value, max[h]);
            zeros = vsubq_u64(zeros, vceqzq_f64(value));
        }
    }
    return (fx_moments){fx_lanes_sum(lanes_of(sum)), fx_lanes_sum(lanes_of(squares)),
                        fx_lanes_min(lanes_of(min)), fx_lanes_max(lanes_of(max)),
                        vaddvq_u64(zeros)};
}

static bool all_finite(const double *values, size_t count)
{
    uint64x2_t finite = {0};
    size_t i = 0;
    for (; i + 2 <= count; i += 2)
        finite = vsubq_u64(finite, vcaltq_f64(vld1q_f64(values + i), vdupq_n_f64(INFINITY)));
    return vaddvq_u64(finite) == i && portable->all_finite(values + i, count - i);
}

static void add_scaled(double *sums, const double *values, double weight, size_t count)
{
    size_t i = 0;
    for (; i + 2 <= count; i += 2)
        vst1q_f64(sums + i,
                  add_product(vld1q_f64(sums + i), vld1q_f64(values + i), vdupq_n_f64(weight)));
    portable->add_scaled(sums + i, values + i, weight, count - i);
}

static void order(double *low, double *high, size_t count)
{
    size_t i = 0;
    for (; i + 2 <= count; i += 2) {
        float64x2_t a = vld1q_f64(low + i), b = vld1q_f64(high + i);
        uint64x2_t swap = vcgtq_f64(a, b);
        vst1q_f64(low + i, vbslq_f64(swap, b, a));
        vst1q_f64(high + i, vbslq_f64(swap, a, b));
    }
    if (i < count)
        portable->order(low + i, high + i, count - i);
}

#define TRELLIS_WIDTH 4
#define TRELLIS_TARGET
#define fuse_floats(a, b, sum) vfmaq_n_f32(sum, b, a)
#define fuse_doubles(a, b, sum) vfmaq_n_f64(sum, b, a)
#include "core/kernels/float8.h"
#include "core/kernels/lines.h"
#include "core/kernels/tile.h"
#include "core/kernels/trellis.h"

const fx_kernels fx_kernels_neon = FX_KERNEL_TABLE(neon);

#endif
