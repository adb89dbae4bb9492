/* What the versions of the kernels share. */
#ifndef FX_CORE_KERNELS_VERSION_H
#define FX_CORE_KERNELS_VERSION_H

#include <math.h>

#include "core/kernels/kernels.h"

/* Every version defines every kernel, under these names. */
#define FX_KERNEL_TABLE(name)                                                                      \
    {                                                                                              \
        name, split_planes, join_planes, quantize, dequantize, f16_to_f32, f32_to_f16,             \
            bf16_to_f32, f32_to_bf16, f32_to_f64, f64_to_f32, hadamard, scale_with_signs, compare, \
            moments, all_finite, add_scaled, order                                                 \
    }

enum { FX_F32_QUIET = 0x400000 }; /* The bit that makes a NaN quiet. */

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
