/* What the versions of the kernels share. */
#ifndef FX_CORE_KERNELS_KERNEL_SET_H
#define FX_CORE_KERNELS_KERNEL_SET_H

#include <math.h>

#include "core/kernels/kernels.h"

/* Every version defines every kernel, under these names. */
#define FX_KERNEL_TABLE(version)                                                                \
    {                                                                                           \
        .name = #version, .split_planes = split_planes, .join_planes = join_planes,             \
        .quantize = quantize, .dequantize = dequantize, .trellis_search = trellis_search,       \
        .trellis_levels = trellis_levels, .peak = peak, .subtract = subtract,                   \
        .add_changes = add_changes, .sum_magnitudes = sum_magnitudes,                           \
        .add_magnitudes = add_magnitudes, .add_squares = add_squares, .f16_to_f32 = f16_to_f32, \
        .f32_to_f16 = f32_to_f16, .bf16_to_f32 = bf16_to_f32, .f32_to_bf16 = f32_to_bf16,       \
        .f32_to_f8 = f32_to_f8, .f32_to_f64 = f32_to_f64, .f64_to_f32 = f64_to_f32,             \
        .hadamard = hadamard, .scale_with_signs = scale_with_signs, .compare = compare,         \
        .moments = moments, .all_finite = all_finite, .add_scaled = add_scaled, .order = order, \
        .multiply_floats = multiply_floats, .multiply_doubles = multiply_doubles, .turn = turn, \
        .rans_encode = fx_rans_encode_##version, .rans_decode = fx_rans_decode_##version        \
    }

fx_rans_encoder fx_rans_encode_portable, fx_rans_encode_avx2, fx_rans_encode_neon;
fx_rans_decoder fx_rans_decode_portable, fx_rans_decode_avx2, fx_rans_decode_neon;

/* Byte shuffles of eight words, for each set of lanes. `deal` gives the first words to those lanes,
 * and zero to the others. `collect` moves the words of those lanes to the end. */
typedef struct {
    uint16_t deal[256][8], collect[256][8];
} fx_word_shuffles;
extern const fx_word_shuffles fx_rans_shuffles;

enum { FX_F32_QUIET = 0x400000 }; /* The bit that makes a NaN quiet. */

static inline uint32_t fx_higher_peak(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* Adding zero drops the sign of a zero, which would depend on the order of the search. */
static inline double fx_lanes_min(fx_lanes lanes)
{
    return fmin(fmin(lanes.of[0], lanes.of[1]), fmin(lanes.of[2], lanes.of[3])) + 0.0;
}

static inline double fx_lanes_max(fx_lanes lanes)
{
    return fmax(fmax(lanes.of[0], lanes.of[1]), fmax(lanes.of[2], lanes.of[3])) + 0.0;
}

/* The portable join, from value `first` on. */
void fx_join_remaining_planes(uint8_t *values, const uint8_t *const *planes, size_t first,
                              size_t count, size_t width, bool rotate);

#endif
