/* The hot loops. Every version of a kernel gives the same bits as the portable one. */
#ifndef FX_CORE_KERNELS_KERNELS_H
#define FX_CORE_KERNELS_KERNELS_H

#include "core/kernels/rans.h"

/* A uniform quantizer: value = (index + centre - pull - dither) * step. */
typedef struct {
    float step;
    float limit; /* A larger magnitude, or a NaN, escapes. Keeps indices under FX_INDEX_LIMIT. */
    int32_t centre;
    bool dithered;
    uint32_t dither_key;
    /* In steps toward zero. A value moves by `dead_zone` before it is rounded. When it is restored,
     * the pull is the first for a level of 1 or -1, the second for any beyond, and none for 0. */
    float dead_zone, pulls[2];
} fx_grid;

/* Value i goes through trellis i % lanes, where `lanes` is a multiple of the fewest. */
enum { FX_FEWEST_TRELLISES = 8, FX_MOST_TRELLISES = 128 };

/* A price is in so many parts of a squared step, and has so many bits. */
enum { FX_PRICE_PARTS = 128, FX_PRICE_BITS = 10 };
/* A row of prices has a word for each magnitude of an index; the last is for all greater ones too.
 * From its lowest bits up, a word has the prices of that magnitude, of the next, and of zero. */
enum { FX_PRICED_MAGNITUDES = 16 };

/* A value's row of prices is twice its context, plus 1 if it is met in an odd state. */
typedef struct {
    const float *values;
    const uint8_t *contexts; /* NULL if all are 0. */
    size_t count;            /* At most 2^17. */
    int32_t *indices;
    uint8_t *tokens, *rows;
} fx_trellis_run;

/* Sums over pairs of finite values. They are added in FX_LANES interleaved lanes, by every version
 * alike, because the order of additions decides the last bits. */
enum { FX_LANES = 4 };

typedef struct {
    double of[FX_LANES];
} fx_lanes;

static inline double fx_lanes_sum(fx_lanes lanes)
{
    return (lanes.of[0] + lanes.of[1]) + (lanes.of[2] + lanes.of[3]);
}

typedef struct {
    double aa, bb, ab, error_squares, max_error;
    uint64_t unequal;
} fx_pair_sums;

typedef struct {
    double sum, squares, min, max;
    uint64_t zeros;
} fx_moments;

/* Sign aside, the code after `largest` is infinity unless it is `nan`. Any later one is NaN. */
typedef struct {
    int32_t mantissa_bits, bias, largest, nan;
} fx_float8;

/* A tile of a product has so many rows, each of so many bytes. */
enum { FX_TILE_ROWS = 6, FX_TILE_BYTES = 64 };

/* c = a b, or c += a b, where a has `depth` columns. Steps are in values. */
typedef struct {
    const void *a, *b;
    void *c;
    size_t a_row_step, a_column_step, b_row_step, c_row_step, depth;
    bool adds;
} fx_tile;

typedef struct {
    const char *name;

    /* Byte i of each value goes to planes[i * stride ...]. With `rotate`, the top 16 bits are first
     * rotated left by one, which puts an 8-bit exponent in a plane of its own. */
    void (*split_planes)(uint8_t *planes, size_t stride, const uint8_t *values, size_t count,
                         size_t width, bool rotate);
    void (*join_planes)(uint8_t *values, const uint8_t *const *planes, size_t count, size_t width,
                        bool rotate);

    /* `first` is the position of the first value, which the dither depends on. */
    void (*quantize)(const fx_grid *grid, const float *values, size_t first, size_t count,
                     int32_t *indices, uint8_t *tokens);
    void (*dequantize)(const fx_grid *grid, const int32_t *indices, size_t first, size_t count,
                       float *values);

    /* For both, the count is a multiple of `lanes`. The search finds the indices with the least sum
     * of squared error and price. `states` start as zeros, and `levels` may be `indices`. An escape
     * stays FX_ESCAPE. */
    void (*trellis_search)(const fx_grid *grid, size_t lanes, const uint32_t *prices,
                           fx_trellis_run run);
    void (*trellis_levels)(int32_t *states, size_t lanes, const int32_t *indices, size_t count,
                           int32_t *levels);

    /* The bits of the greatest magnitude. Those of a NaN are above all others. */
    uint32_t (*peak)(const float *values, size_t count);
    /* Returns the peak of both inputs. A change is meaningless unless both are finite. */
    uint32_t (*subtract)(float *changes, const float *values, const float *base, size_t count);
    /* Without a change the base keeps its bits, as it does where the sum would pass `largest`. */
    void (*add_changes)(float *sums, const float *base, const float *changes, float largest,
                        size_t count);

    /* Of the distances from `centre`. Any that is not finite, or could overflow a sum, is zero. */
    float (*sum_magnitudes)(const float *values, float centre, size_t count);
    void (*add_magnitudes)(float *sums, const float *values, float centre, float weight,
                           size_t count);
    /* Also returns the total of what it added. A value that is not finite is zero. */
    double (*add_squares)(double *sums, const float *values, size_t count);

    /* Narrowing rounds to nearest even. */
    void (*f16_to_f32)(float *to, const uint16_t *from, size_t count);
    void (*f32_to_f16)(uint16_t *to, const float *from, size_t count);
    void (*bf16_to_f32)(float *to, const uint16_t *from, size_t count);
    void (*f32_to_bf16)(uint16_t *to, const float *from, size_t count);
    void (*f32_to_f8)(uint8_t *to, fx_float8 type, const float *from, size_t count);
    void (*f32_to_f64)(double *to, const float *from, size_t count);
    void (*f64_to_f32)(float *to, const double *from, size_t count);

    /* In place, in natural order, and not normalised. `count` is a power of two, at least 8. */
    void (*hadamard)(float *values, size_t count);
    /* Multiplies by `factor` where that bit of the word is set, and else by minus `factor`. */
    void (*scale_with_signs)(float *values, const uint32_t *words, unsigned bit, float factor,
                             size_t count);

    /* `count` is a multiple of FX_LANES. If a value is not finite, neither is `error_squares`. */
    fx_pair_sums (*compare)(const double *a, const double *b, size_t count);
    /* Likewise. The values are finite, and the two sums are of their distances from `centre`. */
    fx_moments (*moments)(const double *values, double centre, size_t count);
    bool (*all_finite)(const double *values, size_t count);

    void (*add_scaled)(double *sums, const double *values, double weight, size_t count);
    /* Swaps each pair in which `low` is the greater. */
    void (*order)(double *low, double *high, size_t count);

    /* Each value is one chain of fused multiply-adds, in the order of a's columns. */
    void (*multiply_floats)(const fx_tile *tile);
    void (*multiply_doubles)(const fx_tile *tile);
    /* Turns each point (x, y) clockwise about the origin. */
    void (*turn)(double *x, double *y, double cosine, double sine, size_t count);

    fx_rans_encoder *rans_encode;
    fx_rans_decoder *rans_decode;
} fx_kernels;

/* The last two exist only on their own architecture. */
extern const fx_kernels fx_kernels_portable, fx_kernels_avx2, fx_kernels_neon;

const fx_kernels *fx_kernels_fastest(void);
/* The table to use: the fastest, unless FX_CPU is "portable". */
const fx_kernels *fx_kernel(void);

#define FX_MIX_FIRST 0x85ebca6bU
#define FX_MIX_SECOND 0xc2b2ae35U
#define FX_MIX_STRIDE 0x9e3779b9U

/* A counter-based generator: any position can be had without the ones before it. */
static inline uint32_t fx_mix32(uint32_t x)
{
    x = (x ^ x >> 16) * FX_MIX_FIRST;
    x = (x ^ x >> 13) * FX_MIX_SECOND;
    return x ^ x >> 16;
}

static inline uint32_t fx_random_at(uint32_t key, size_t position)
{
    return fx_mix32(key + (uint32_t)position * FX_MIX_STRIDE);
}

/* One of `stride` places from `first` on. A fixed stride would follow a matrix's column. */
static inline size_t fx_jittered(size_t first, size_t stride)
{
    return first + ((uint64_t)fx_random_at(0, first) * stride >> 32);
}

#endif
