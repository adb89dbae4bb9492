/* Short names for what the AVX2 kernels all do. */
#ifndef FX_CORE_KERNELS_AVX2_H
#define FX_CORE_KERNELS_AVX2_H

#include "core/kernels/kernel_set.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma,f16c,popcnt")))

AVX2 static inline __m256i splat(uint32_t word)
{
    return _mm256_set1_epi32((int32_t)word);
}

AVX2 static inline __m256i load(const void *from)
{
    return _mm256_loadu_si256(from);
}

AVX2 static inline __m128i load_half(const void *from)
{
    return _mm_loadu_si128(from);
}

AVX2 static inline __m128i load_bytes(const uint8_t *eight)
{
    return _mm_cvtsi64_si128((int64_t)fx_load(eight, 8));
}

AVX2 static inline __m256i load_widened(const uint8_t *eight)
{
    return _mm256_cvtepu8_epi32(load_bytes(eight));
}

AVX2 static inline void store(void *to, __m256i bytes)
{
    _mm256_storeu_si256(to, bytes);
}

AVX2 static inline void store_half(void *to, __m128i bytes)
{
    _mm_storeu_si128(to, bytes);
}

/* Eight numbers under 2^16, as 16 bits each. */
AVX2 static inline __m128i narrow(__m256i numbers)
{
    return _mm_packus_epi32(_mm256_castsi256_si128(numbers), _mm256_extracti128_si256(numbers, 1));
}

/* Eight numbers under 2^8. */
AVX2 static inline void store_bytes(uint8_t *to, __m256i numbers)
{
    __m128i halves = narrow(numbers);
    fx_store(to, (uint64_t)_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)), 8);
}

#endif
#endif
