/* What the NEON kernels share. */
#ifndef FX_CORE_KERNELS_NEON_H
#define FX_CORE_KERNELS_NEON_H

#include "core/kernels/kernel_set.h"

#ifdef __aarch64__

#include <arm_neon.h>

/* Four numbers under 2^8. */
static inline void store_bytes(uint8_t *to, uint32x4_t numbers)
{
    uint8x16_t bytes = vqtbl1q_u8(vreinterpretq_u8_u32(numbers), (uint8x16_t){0, 4, 8, 12});
    fx_store(to, vgetq_lane_u32(vreinterpretq_u32_u8(bytes), 0), 4);
}

#endif
#endif
